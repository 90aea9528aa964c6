"""Counts each client's requests."""

import time
from collections.abc import Iterable

from sparkctl.gateway.state import Client, summed

MAX_CLIENTS = 256
MAX_NAME_LENGTH = 64
OTHERS = "others"


def printable(text: str) -> str:
    return "".join(letter if letter.isprintable() else "?" for letter in text[:MAX_NAME_LENGTH])


class Clients:
    def __init__(self) -> None:
        self._by_name: dict[str, Client] = {}

    def named(self, name: str) -> Client:
        if (client := self._by_name.get(name)) is None:
            name = printable(name)
            if name not in self._by_name and len(self._by_name) >= MAX_CLIENTS:
                name = name if self._merge_quietest() else OTHERS
            client = self._entry(name)
        client["last"] = time.time()
        return client

    def inherit(self, clients: Iterable[Client]) -> None:
        for client in clients:
            self._add(self._by_name.get(client["name"]) or self._entry(client["name"]), client)

    def all(self) -> list[Client]:
        return summed(self._by_name.values())

    def _entry(self, name: str) -> Client:
        return self._by_name.setdefault(name, Client(name=name, open=0, held=0, total=0, refused=0, last=0))

    def _merge_quietest(self) -> bool:
        """Add the longest idle client to `others`, so that `bench` can still name a new one."""
        idle = (
            one for one in self._by_name.values() if not (one["open"] or one["held"] or one["name"] == OTHERS)
        )
        if quietest := min(idle, key=lambda one: one["last"], default=None):
            self._add(self._entry(OTHERS), self._by_name.pop(quietest["name"]))
        return quietest is not None

    @staticmethod
    def _add(client: Client, more: Client) -> None:
        client["total"] += more["total"]
        client["refused"] += more["refused"]
        client["last"] = max(client["last"], more["last"])
