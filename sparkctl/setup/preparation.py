"""`setup`: look at all nodes, check all of them, change them, and look again."""

from collections.abc import Callable

from sparkctl.errors import SparkctlError
from sparkctl.home import Home
from sparkctl.remote import authorized_keys
from sparkctl.remote.errors import AgentError
from sparkctl.remote.node import NodeClient
from sparkctl.remote.ssh import connect, route_of
from sparkctl.setup import as_root, daemon_key
from sparkctl.setup.root import AskPassword, Root, refuse_for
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
from sparkctl.tasks import poll

FEEDER_STARTS_WITHIN = 5.0


class Preparation:
    def __init__(self, home: Home, session: AttendedSession, undo: bool, watchdog: bool = False) -> None:
        self.home, self.session, self.undo, self.watchdog = home, session, undo, watchdog
        self.states = session.all(self._inspect)
        self.steps = {name: self._steps(state) for name, state in self.states.items()}
        self.root = Root(
            session, {n: state.account for n, state in self.states.items() if self._root_steps(n)}
        )

    def close(self) -> None:
        self.root.close()

    def changes(self, name: str) -> list[str]:
        return [describe(step, self.states[name].account, self.undo) for step in self.steps[name]]

    @property
    def left_alone(self) -> list[str]:
        """Say on which nodes `--watchdog` cannot arm the watchdog."""
        reasons = {name: why_no_watchdog(state.account) for name, state in self.states.items()}
        return [f"{name}: {why}" for name, why in reasons.items() if why and self.watchdog and not self.undo]

    def check_without_root(self) -> None:
        problems = {}
        for name, account in self.root.accounts.items():
            if account.sudo == "none":
                problems[name] = "sudo is not installed; sparkctl works without it, so leave this node out"
            elif self.undo and "linger" in self.steps[name] and account.units:
                problems[name] = (
                    f"{', '.join(account.units)} would end with linger; "
                    "first run `sparkctl down`, and `sparkctl daemon install --undo` for a daemon"
                )
        refuse_for(problems)

    def check_as_root(self, ask_password: AskPassword) -> None:
        self.root.unlock(ask_password, lambda name: self._as_root(name, as_root.check))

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
        account = self.states[name].account
        await self.root.do(
            name, function, account.user, account.uid, self._root_steps(name), self.undo, *more
        )

    async def _change(self, client: NodeClient, key_line: str) -> None:
        name = client.node.name
        if name in self.root.accounts:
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
