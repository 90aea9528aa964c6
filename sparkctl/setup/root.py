"""Root on several nodes at once, with each password asked for only once."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from typing import Any, TypeVar

from sparkctl.errors import Refused
from sparkctl.remote.errors import AgentError
from sparkctl.remote.node import NodeClient
from sparkctl.setup.account import Account
from sparkctl.setup.session import AttendedSession, problem_list
from sparkctl.setup.sudo import Sudo, WrongPassword

T = TypeVar("T")
AskPassword = Callable[[Sequence[str], bool], str | None]
"""Given `user@node` for each, and whether they have refused one. None gives up."""
PASSWORD_TRIES = 3


class Root:
    def __init__(self, session: AttendedSession, accounts: Mapping[str, Account]) -> None:
        self.session, self.accounts = session, accounts
        self._sudo = {name: Sudo(session.fleet[name].route) for name in accounts}

    def close(self) -> None:
        for sudo in self._sudo.values():
            sudo.close()

    @property
    def want_password(self) -> list[str]:
        return [name for name, account in self.accounts.items() if account.sudo == "password"]

    def log_in_again(self, name: str) -> None:
        """Make the next call over a new connection, since the old one may not have outlived a change."""
        self._sudo[name].close()

    async def call(self, name: str, function: Callable[..., object], *arguments: object) -> Any:
        return await asyncio.to_thread(self._sudo[name].call, function, *arguments)

    async def do(self, name: str, function: Callable[..., str | None], *arguments: object) -> None:
        """Call a function that returns what went wrong, and raise that."""
        if problem := await self.call(name, function, *arguments):
            raise AgentError(problem)

    def unlock(self, ask_password: AskPassword, check: Callable[[str], Awaitable[T]]) -> dict[str, T]:
        """Run a first call on every node, and refuse if any fails. Only nodes that refuse a password ask again."""

        async def attempt(client: NodeClient) -> T | WrongPassword:
            try:
                return await check(client.node.name)
            except WrongPassword as error:
                return error

        replies: dict[str, T] = {}
        problems: dict[str, str] = {}
        checking, asking = list(self._sudo), self.want_password
        for refusals in range(PASSWORD_TRIES):
            if asking:
                logins = [f"{self.accounts[name].user}@{name}" for name in asking]
                if (password := ask_password(logins, refusals > 0)) is None:
                    break
                for name in asking:
                    self._sudo[name].password = password
            answers = self.session.each(attempt, checking)
            refused = {
                name: str(one) for name, one in answers.replies.items() if isinstance(one, WrongPassword)
            }
            replies |= {
                name: one for name, one in answers.replies.items() if not isinstance(one, WrongPassword)
            }
            problems = answers.failures | refused
            checking = asking = list(refused)
            if answers.failures or not refused:
                break
        refuse_for(problems or dict.fromkeys(asking, "sudo wants a password"))
        return replies

    def each(
        self, call: Callable[[str], Awaitable[T]], names: Iterable[str] | None = None
    ) -> Mapping[str, str]:
        """Run a call on the nodes, and return what went wrong on each."""
        chosen = self.accounts if names is None else names
        return self.session.each(lambda client: call(client.node.name), chosen).failures


def refuse_for(problems: Mapping[str, str]) -> None:
    if problems:
        raise Refused(problem_list("not every node is ready for this, so none was changed", problems))
