"""The nodes, reached with a person at the terminal.

The event loop runs only during a call, so a person's time never counts against a deadline.
"""

import asyncio
import os
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Sequence
from typing import Self, TypeVar

from sparkctl.config.cluster import Node
from sparkctl.home import Home
from sparkctl.remote import keys
from sparkctl.remote.fleet import Answers, Fleet
from sparkctl.remote.fleet import problem_list as problem_list
from sparkctl.remote.fleet import refuse_unreachable as refuse_unreachable
from sparkctl.remote.node import NodeClient
from sparkctl.remote.ssh import MAX_JUMPS, Access, UnknownHostKey
from sparkctl.setup.account import Account, read_account
from sparkctl.setup.as_root import RECEIPTS, ROOT
from sparkctl.wire.codec import decode

T = TypeVar("T")
AskTrust = Callable[[str, str, str], bool]
"""Asks about a host, given its name, its key's type and the key's fingerprint."""


def owners_access(home: Home, ssh_config: str | None) -> Access:
    return Access(home.daemon_key, ssh_config, os.environ.get("SSH_AUTH_SOCK"))


async def account_of(client: NodeClient) -> Account:
    return decode(Account, await client.call(read_account, str(RECEIPTS.relative_to(ROOT))))


class AttendedSession:
    def __init__(self, nodes: Sequence[Node], access: Access) -> None:
        self.fleet = Fleet(access)
        self.fleet.follow({node.name: node for node in nodes})
        self._runner = asyncio.Runner()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        with self._runner:
            self._runner.run(self.fleet.close())

    def run(self, work: Coroutine[None, None, T]) -> T:
        return self._runner.run(work)

    def each(
        self, ask: Callable[[NodeClient], Awaitable[T]], names: Iterable[str] | None = None
    ) -> Answers[T]:
        return self.run(self.fleet.each(self.fleet if names is None else names, ask))

    def all(
        self, ask: Callable[[NodeClient], Awaitable[T]], names: Iterable[str] | None = None
    ) -> dict[str, T]:
        answers = self.each(ask, names)
        refuse_unreachable(answers.failures)
        return answers.replies

    def log_in(self, trust: AskTrust | None) -> None:
        """Log in to all nodes at once, and again to those whose host key the person has just accepted."""
        problems: dict[str, str] = {}
        decisions: dict[tuple[str, str], bool] = {}  # several nodes may share a jump host
        waiting = list(self.fleet)
        for _ in range(MAX_JUMPS + 2):
            answers = self.each(_unknown_key, waiting)
            unknown = {name: error for name, error in answers.replies.items() if error}
            problems = {name: problem for name, problem in problems.items() if name not in waiting}
            problems |= answers.failures | {name: str(error) for name, error in unknown.items()}
            waiting = [name for name in unknown if trust and _accepted(unknown[name], trust, decisions)]
        refuse_unreachable({name: problems[name] for name in self.fleet if name in problems})


async def _unknown_key(client: NodeClient) -> UnknownHostKey | None:
    try:
        await client.login()
    except UnknownHostKey as unknown:
        return unknown
    return None


def _accepted(unknown: UnknownHostKey, trust: AskTrust, decisions: dict[tuple[str, str], bool]) -> bool:
    name, fingerprint = keys.known_name(unknown.target), unknown.key.get_fingerprint()
    if (name, fingerprint) not in decisions and not unknown.target.refuses_new_keys:
        kind = unknown.key.get_algorithm().removeprefix("ssh-").partition("-")[0].upper()
        decisions[name, fingerprint] = trust(name, kind, fingerprint)
        if decisions[name, fingerprint]:
            keys.remember(unknown.target, unknown.key)
    return decisions.get((name, fingerprint), False)
