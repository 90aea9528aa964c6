"""`setup`: look at all nodes, check all of them, change them, and look again."""

import asyncio
from collections.abc import Callable, Sequence

from sparkctl.errors import Refused, SparkctlError
from sparkctl.home import Home
from sparkctl.remote import authorized_keys
from sparkctl.remote.errors import AgentError
from sparkctl.remote.node import NodeClient
from sparkctl.remote.ssh import connect, route_of
from sparkctl.setup import as_root, daemon_key
from sparkctl.setup.session import AttendedSession, account_of, problem_list
from sparkctl.setup.steps import (
    KEY,
    SetupState,
    describe,
    feeder_text,
    helper_text,
    steps_to_prepare,
    steps_to_undo,
    why_no_watchdog,
)
from sparkctl.setup.sudo import Sudo, WrongPassword
from sparkctl.tasks import poll

AskPassword = Callable[[Sequence[str], bool], str | None]
"""Given `user@node` for each, and whether they have refused one. None gives up."""
PASSWORD_TRIES = 3
FEEDER_STARTS_WITHIN = 5.0


class Preparation:
    def __init__(self, home: Home, session: AttendedSession, undo: bool, watchdog: bool = False) -> None:
        self.home, self.session, self.undo, self.watchdog = home, session, undo, watchdog
        self.states = session.all(self._inspect)
        self.steps = {name: self._steps(state) for name, state in self.states.items()}
        self._sudo = {name: Sudo(session.fleet[name].route) for name in self.steps if self._root_steps(name)}

    def close(self) -> None:
        for sudo in self._sudo.values():
            sudo.close()

    def changes(self, name: str) -> list[str]:
        return [describe(step, self.states[name].account, self.undo) for step in self.steps[name]]

    @property
    def left_alone(self) -> list[str]:
        """Say on which nodes `--watchdog` cannot arm the watchdog."""
        reasons = {name: why_no_watchdog(state.account) for name, state in self.states.items()}
        return [f"{name}: {why}" for name, why in reasons.items() if why and self.watchdog and not self.undo]

    @property
    def want_password(self) -> list[str]:
        return [name for name in self._sudo if self.states[name].account.sudo == "password"]

    def check_without_root(self) -> None:
        problems = {}
        for name in self._sudo:
            account = self.states[name].account
            if account.sudo == "none":
                problems[name] = "sudo is not installed; sparkctl works without it, so leave this node out"
            elif self.undo and "linger" in self.steps[name] and account.units:
                problems[name] = (
                    f"{', '.join(account.units)} would end with linger; "
                    "first run `sparkctl down`, and `sparkctl daemon install --undo` for a daemon"
                )
        _refuse_for(problems)

    def check_as_root(self, ask_password: AskPassword) -> None:
        """Asks once, and again only for nodes that refuse the answer."""
        problems: dict[str, str] = {}
        checking, asking = list(self._sudo), self.want_password
        for refusals in range(PASSWORD_TRIES):
            if asking:
                logins = [f"{self.states[name].account.user}@{name}" for name in asking]
                if (password := ask_password(logins, refusals > 0)) is None:
                    break
                for name in asking:
                    self._sudo[name].password = password
            answers = self.session.each(self._check, checking)
            refused = {name: why for name, why in answers.replies.items() if why}
            problems = {name: problems[name] for name in problems if name not in checking}
            problems |= answers.failures | refused
            checking = asking = list(refused)
            if answers.failures or not refused:
                break
        _refuse_for(problems)

    def apply(self) -> list[str]:
        """Returns what is left to the owner."""
        adds_key = not self.undo and any(KEY in steps for steps in self.steps.values())
        line = daemon_key.authorized_line(self.home) if adds_key else ""
        changing = [name for name, steps in self.steps.items() if steps]
        answers = self.session.each(lambda client: self._change(client, line), changing)
        if answers.failures:
            done = f" ({', '.join(answers.replies)} went well)" if answers.replies else ""
            headline = f"`setup` did not finish{done}; it is safe to repeat once this is put right"
            raise SparkctlError(problem_list(headline, answers.failures))
        agent_users = [name for name, state in self.states.items() if state.needs_agent and not self.undo]
        notes = self.session.each(self._try_without_agent, agent_users)
        return [f"{name}: {note}" for name, note in (notes.replies | notes.failures).items() if note]

    def _steps(self, state: SetupState) -> list[str]:
        return (steps_to_undo if self.undo else steps_to_prepare)(state, self.watchdog)

    def _root_steps(self, name: str) -> list[str]:
        return [step for step in self.steps[name] if step != KEY]

    async def _inspect(self, client: NodeClient) -> SetupState:
        key = daemon_key.public_key(self.home)
        has_key = bool(key and client.route) and await client.call(authorized_keys.is_authorized, key)
        return SetupState(await account_of(client), client.needs_agent, has_key)

    async def _as_root(self, name: str, function: Callable[..., str | None], *more: object) -> None:
        arguments = (self.states[name].account.user, self._root_steps(name), self.undo, *more)
        if problem := await asyncio.to_thread(self._sudo[name].call, function, *arguments):
            raise AgentError(problem)

    async def _check(self, client: NodeClient) -> str | None:
        """Run the checks as root. Return a wrong password's message, since only that is worth another try."""
        try:
            await self._as_root(client.node.name, as_root.check)
        except WrongPassword as error:
            return str(error)
        return None

    async def _change(self, client: NodeClient, key_line: str) -> None:
        name = client.node.name
        if name in self._sudo:
            await self._as_root(name, as_root.change, helper_text(), feeder_text())
        if KEY in self.steps[name] and self.undo:
            await client.call(authorized_keys.withdraw, daemon_key.public_key(self.home))
        elif KEY in self.steps[name]:
            await client.call(authorized_keys.authorize, key_line)
        async for _ in poll(FEEDER_STARTS_WITHIN):
            if "watchdog" not in (left := self._steps(await self._inspect(client))):
                break
        if left == ["rule"] and not self.undo:
            raise AgentError(
                "sudo still wants a password for the helper; `sudo -l` there shows the rule that wins"
            )
        if left:
            change = describe(left[0], self.states[name].account, self.undo)
            raise AgentError(f"this did not take hold: {change}")

    async def _try_without_agent(self, client: NodeClient) -> str | None:
        """Log in again, and warn if the SSH agent is still needed. Keys on disk are offered first."""
        async with await connect(client.node.destination, client.access) as connection:
            hosts = [str(hop.target) for hop in route_of(connection) if hop.needs_agent]
        if not hosts:
            return None
        line = daemon_key.authorized_line(self.home)
        return f"the daemon still needs your agent until {' and '.join(hosts)} accepts this key: {line}"


def _refuse_for(problems: dict[str, str]) -> None:
    if problems:
        raise Refused(problem_list("not every node is ready for this, so none was changed", problems))
