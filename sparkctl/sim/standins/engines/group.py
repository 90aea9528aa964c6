"""Ranks meeting over real TCP: rank 0 listens, the others dial, and JSON lines pass between them."""

import errno
import json
import os
import socket
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from ..hardware import Hardware
from ..state import Json, live_addresses, loopback, subnet
from .rank import Failure, Rank

REDIAL_SECONDS = 0.01
PATIENCE_SECONDS = 0.4
AGENT_RANKS = "home/.local/state/sparkctl-node/ranks"


class PeerLost(Exception):
    pass


class Link:
    def __init__(self, connection: socket.socket) -> None:
        connection.settimeout(None)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._connection = connection
        self._lines = connection.makefile("rb")

    def send(self, value: object) -> None:
        try:
            self._connection.sendall(json.dumps(value).encode() + b"\n")
        except OSError:
            raise PeerLost from None

    def receive(self) -> Any:
        try:
            return json.loads(self._lines.readline())
        except (OSError, ValueError):
            raise PeerLost from None

    def close(self) -> None:
        self._lines.close()
        self._connection.close()


def listen(rank: Rank, host: str, port: int) -> list[socket.socket]:
    """All interfaces means this Spark's own, because the simulated Sparks share one loopback."""
    state = rank.hardware.read()
    own = list(live_addresses(state).values())
    host = "127.0.0.1" if host == "localhost" else host
    if host in ("", "0.0.0.0", "::"):
        hosts = [*own, loopback(state)]
    elif host in (*own, loopback(state), "127.0.0.1"):
        hosts = [host]
    else:
        raise OSError(errno.EADDRNOTAVAIL, os.strerror(errno.EADDRNOTAVAIL))
    return [socket.create_server((address, port)) for address in hosts]


def dial(rank: Rank, host: str, port: int) -> Link | None:
    """Only to an address that this Spark has a cable to."""
    for own in live_addresses(rank.hardware.read()).values():
        if subnet(own) == subnet(host):
            try:
                return Link(socket.create_connection((host, port), 5, (own, 0)))
            except OSError:
                return None
    return None


class Rendezvous(NamedTuple):
    """How one engine meets, and its words for each way of failing to."""

    seconds: float
    cannot_listen: str
    nobody_came: str
    no_head: str
    bad_join: str | None  # None: a stray connection is ignored


class Group:
    def __init__(self, rank: Rank) -> None:
        self.rank = rank
        self.size = 1
        self._links: list[Link] = []
        self._listeners: list[socket.socket] = []
        self._one_step_at_a_time = threading.Lock()

    def meet(self, head: tuple[str, int], size: int | None, rules: Rendezvous) -> None:
        """With no `size`, rank 0 takes whoever is there once every rank below the highest has come."""
        self.rank.wait_if_silent()
        if self.rank.number == 0:
            self._admit(head, size, rules)
        else:
            self._join(head, rules)

    def gather(self, value: object) -> list[Any]:
        """Every rank's value, in rank order. Also a barrier."""
        if self.rank.number > 0:
            self._links[0].send(value)
            return list(self._links[0].receive())
        values = [value, *(link.receive() for link in self._links)]
        self._tell(values)
        return values

    def step(self) -> None:
        """On rank 0: one step of generation, which needs every rank."""
        self.rank.wait_if_hung()
        with self._one_step_at_a_time:
            self._tell("step")
            for link in self._links:
                link.receive()

    def follow(self) -> None:
        """On the other ranks: returns when rank 0 stops cleanly."""
        while self._links[0].receive() == "step":
            self.rank.wait_if_hung()
            self._links[0].send("done")

    def release(self) -> None:
        for link in self._links:
            try:
                link.send("stop")
            except PeerLost:
                continue

    def _tell(self, value: object) -> None:
        for link in self._links:
            link.send(value)

    def _admit(self, head: tuple[str, int], size: int | None, rules: Rendezvous) -> None:
        try:
            self._listeners = listen(self.rank, *head)
        except OSError as error:
            name, reason = errno.errorcode[error.errno or 0], os.strerror(error.errno or 0).lower()
            raise Failure(rules.cannot_listen.format(port=head[1], name=name, reason=reason)) from None
        listener = self._listeners[0]
        joined: dict[int, Link] = {}
        deadline = time.monotonic() + rules.seconds
        while True:
            self.size = size or max([1, *joined]) + 1
            if size is None and self._is_running_elsewhere(self.size):
                self.size += 1
            complete = len(joined) == self.size - 1
            if complete and size:
                break
            listener.settimeout(self._patience(joined) if complete else max(0.1, deadline - time.monotonic()))
            try:
                link = Link(listener.accept()[0])
            except (TimeoutError, BlockingIOError):
                if complete and (self._is_running_elsewhere(self.size) or self._is_ordered(head, self.size)):
                    continue
                if complete:
                    break
                raise Failure(rules.nobody_came.format(joined=len(joined) + 1, size=self.size)) from None
            if problem := self._add(link, joined, size):
                if rules.bad_join:
                    raise Failure(rules.bad_join.format(problem=problem))
                link.close()
        self._links = [joined[number] for number in sorted(joined)]
        self._tell({"size": self.size})

    def _is_running_elsewhere(self, number: int) -> bool:
        """A rank that has started must be waited for, however slow or silent it is."""
        sparks = (Hardware(Path(folder)) for folder in self.rank.hardware.read()["neighbours"])
        holders = (holder for spark in sparks for holder in spark.running())
        return any((holder["engine"], holder["rank"]) == (self.rank.engine, number) for holder in holders)

    def _is_ordered(self, head: tuple[str, int], number: int) -> bool:
        """On a busy machine, a rank that an agent has accepted takes a while to become a process."""
        for folder in self.rank.hardware.read()["neighbours"]:
            for path in Path(folder, AGENT_RANKS).glob("*/spec.json"):
                with suppress(OSError):
                    spec = json.loads(path.read_bytes())
                    ended = any(path.with_name(sign).exists() for sign in ("exit.json", "cleared"))
                    ours = any(word.endswith(f"{head[0]}:{head[1]}") for word in spec["argv"])
                    if ours and not ended and spec["labels"]["rank"] >= number:
                        return True
        return False

    def _patience(self, joined: dict[int, Link]) -> float:
        """How long to wait for a further rank: not at all when every Spark is already here."""
        return 0 if len(joined) == len(self.rank.hardware.read()["neighbours"]) else PATIENCE_SECONDS

    @staticmethod
    def _add(link: Link, joined: dict[int, Link], size: int | None) -> str | None:
        try:
            number = int(link.receive()["rank"])
        except (PeerLost, KeyError, TypeError, ValueError):
            return "failed to read a join request"
        if number in joined:
            return f"duplicate rank {number}"
        if size and number >= size:
            return f"rank {number} is out of range for {size} ranks"
        joined[number] = link
        return None

    def _join(self, head: tuple[str, int], rules: Rendezvous) -> None:
        began = time.monotonic()
        while (link := dial(self.rank, *head)) is None:
            waited = time.monotonic() - began
            if waited > rules.seconds:
                raise Failure(rules.no_head.format(host=head[0], port=head[1]))
            time.sleep(REDIAL_SECONDS if waited < 3 else 5 * REDIAL_SECONDS)
        link.send({"rank": self.rank.number})
        welcome: Json = link.receive()
        self.size = welcome["size"]
        self._links = [link]
