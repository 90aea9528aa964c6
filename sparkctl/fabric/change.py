"""`fabric apply` and `fabric undo`: check every node, change them, prove the result, and only then keep it."""

import asyncio
import contextlib
import inspect
import time
from collections.abc import Callable, Collection, Iterable, Mapping
from ipaddress import IPv4Interface
from typing import Any

from sparkctl.errors import Exit, Refused, SparkctlError
from sparkctl.fabric import as_root
from sparkctl.fabric.addressing import describe_failure
from sparkctl.fabric.netplan import Entries
from sparkctl.fabric.plan import Plan
from sparkctl.fabric.probe import Network
from sparkctl.fabric.survey import network_of, ping
from sparkctl.remote.errors import AgentError, Unreachable
from sparkctl.remote.fleet import Answers
from sparkctl.remote.node import CALL_DEADLINE, NodeClient
from sparkctl.roce.fabric import plan_fabric
from sparkctl.setup.root import Root, refuse_for
from sparkctl.setup.session import AttendedSession, account_of, problem_list
from sparkctl.tasks import poll
from sparkctl.units import show_time
from sparkctl.wire.requests import Gather

PROOF_DEADLINE = 60.0
# The rest of the time is for confirming the change on every node.
SHARE_FOR_THE_PROOF = 2 / 3
REVERT_DEADLINE = 90.0
# A connection that was open while an address went away may hang, where a new one works.
LOOK_DEADLINE = 10.0

Say = Callable[[str], None]


class Reverted(SparkctlError):
    exit = Exit.REVERTED


def root_on(session: AttendedSession, names: Iterable[str]) -> Root:
    accounts = session.all(account_of, names)
    no_sudo = "sudo is not installed; put the file that `sparkctl fabric plan` prints there yourself"
    refuse_for({name: no_sudo for name, account in accounts.items() if account.sudo == "none"})
    return Root(session, accounts)


def refuse_while_in_use(session: AttendedSession, changing: Collection[str]) -> None:
    """Refuse while a group has a rank on one of these nodes and a rail between its ranks."""
    facts = session.all(lambda client: client.ask(Gather(query_gpu=False), CALL_DEADLINE))
    groups: dict[tuple[str, str, int], list[str]] = {}
    for name, own in facts.items():
        for labels in (rank.labels for rank in own.ranks if rank.running and rank.labels.item is None):
            groups.setdefault((labels.cluster, labels.workload, labels.generation), []).append(name)
    for (_, workload, _), names in groups.items():
        fabric = plan_fabric([(session.fleet[name].node, facts[name]) for name in dict.fromkeys(names)])
        if any(name in changing for name in names) and any(a.rails_to(b) for a, b in fabric.neighbours):
            raise Refused(
                f"cannot change the fabric, because {workload} is using the rails of {', '.join(names)}; "
                "stop it with `sparkctl down`, and try again"
            )
    for name, network in session.all(network_of, changing).items():
        if network.rdma_users:
            raise Refused(
                f"cannot change the fabric, because {', '.join(network.rdma_users)} on {name} is using the rails; "
                "stop that, and try again"
            )


def refuse_other_changes(networks: Mapping[str, Network], *, allow_pending: bool = False) -> None:
    for name, network in networks.items():
        if network.status.get("format", as_root.FORMAT) > as_root.FORMAT:
            raise Refused(
                f"a newer sparkctl has changed the fabric of {name}; upgrade this one, and try again"
            )
        if network.status.get("pending") and not allow_pending:
            raise Refused(
                f"{name} has a change to its fabric that was never confirmed, and will take it back by itself; "
                "wait for that, or do it now with `sparkctl fabric undo`"
            )


def last_change(networks: Mapping[str, Network]) -> tuple[int, list[str]]:
    """Return the number of the newest change that a node still has, and the nodes that have it."""
    numbers = {name: _newest(network.status) for name, network in networks.items()}
    newest = max(numbers.values())
    return newest, [name for name, number in numbers.items() if number == newest > 0]


def refuse_to_cut_the_way_in(networks: Mapping[str, Network], names: Iterable[str]) -> None:
    """Refuse an undo that changes a rail through which its own node, or another one, is reached."""
    ways_in = {
        IPv4Interface(address).network: name
        for name, network in networks.items()
        for port in network.ports
        for address in port.addresses
        if port.interface in network.management
    }
    for name in names:
        status = networks[name].status
        history: list[Entries] = [{}, {}, *(one["entries"] for one in status["kept"])]
        earlier, last = history[-2:]
        for interface, entry in () if status["pending"] else last.items():
            is_own = interface in networks[name].management
            reached = name if is_own else ways_in.get(IPv4Interface(entry["address"]).network)
            if reached and entry != earlier.get(interface):
                raise Refused(
                    f"cannot undo the change on {name}, because its {interface} now carries the SSH login or the "
                    f"default route of {reached}; give {reached} the address of its RJ-45 port in cluster.yaml, "
                    "and try again"
                )


def next_number(networks: Mapping[str, Network]) -> int:
    """Number a change by the time, so that it never overwrites or takes back that of another `fabric apply`."""
    return max(last_change(networks)[0] + 1, time.time_ns() // 10**6)


def _newest(status: Mapping[str, Any]) -> int:
    return max((one["number"] for one in (status.get("pending"), *status.get("kept", ())) if one), default=0)


def validate(root: Root, plan: Plan) -> None:
    refuse_for(root.each(lambda name: root.do(name, as_root.validate, plan.nodes[name].after)))


def apply(root: Root, plan: Plan, revert_after: float, say: Say) -> None:
    """Make the change, and keep it if it proves good. Otherwise it is taken back, here or by the nodes themselves."""
    session, number = root.session, next_number(plan.survey.networks)
    program, names = inspect.getsource(as_root), list(plan.nodes)

    def begin(name: str) -> Any:
        change = _change_for(plan, name, number)
        return root.do(name, as_root.begin, change, plan.nodes[name].files, revert_after, program)

    say(
        f"Changing {', '.join(names)}. Each goes back by itself in {show_time(revert_after)} unless this is confirmed."
    )
    try:
        # The first node may be the one that this runs on, and its connections may drop for a moment.
        failures = root.each(begin, names[1:]) or root.each(begin, names[:1])
        problems = [f"{name}: {problem}" for name, problem in failures.items()]
        patience = min(PROOF_DEADLINE, revert_after * SHARE_FOR_THE_PROOF)
        problems = problems or session.run(_prove(session, plan, number, patience))
        if not problems:
            say("Every rail passes a full-size ping both ways, and a new SSH login works.")
            for name in names:
                root.log_in_again(name)
            failures = root.each(lambda name: root.do(name, as_root.confirm, number))
            problems = [f"{name} did not confirm it: {problem}" for name, problem in failures.items()]
    except KeyboardInterrupt:
        say(
            f"\nThe change is not confirmed, so the nodes go back by themselves within {show_time(revert_after)}. "
            "`sparkctl fabric undo` does that now."
        )
        raise
    if problems:
        say("That did not work, so the old files are being put back.")
        left = take_back(root, number)
        causes = "".join(f"\n  {problem}" for problem in problems)
        if not left:
            raise Reverted(
                f"the new addresses did not work, and every node has its old netplan again:{causes}"
            )
        headline = (
            "these did not report going back, which a node that has not confirmed the change "
            f"does by itself within {show_time(revert_after)}"
        )
        raise SparkctlError(
            f"the new addresses did not work:{causes}\n{problem_list(headline, left)}\n"
            "next: `sparkctl fabric` shows what they have"
        )


def _change_for(plan: Plan, name: str, number: int) -> dict[str, Any]:
    node = plan.nodes[name]
    defined = {interface for moved in node.edits.moved.values() for interface in moved}
    links = {}
    for one in plan.addressing.changes(name):
        old, is_by_hand = one.port.addresses, not (one.port.interface in defined or one.port.leased)
        links[one.port.interface] = {
            "mtu": one.port.mtu,
            "added": [] if str(one.address) in old else [str(one.address)],
            "by_hand": [address for address in old if is_by_hand and not address.startswith("169.254.")],
        }
    return {"number": number, "after": node.after, "entries": node.entries, "links": links}


async def _look(session: AttendedSession, name: str) -> Network:
    """Read a node's network over a new SSH login, which then becomes the session's own."""
    old = session.fleet[name]
    session.fleet[name] = client = NodeClient(old.node, old.access)
    old.close()
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(LOOK_DEADLINE):
            await old.wait_closed()
    return await network_of(client)


async def _networks(session: AttendedSession, names: Iterable[str], new_login: bool) -> Answers[Network]:
    async def read(client: NodeClient) -> Network:
        if not new_login:
            with contextlib.suppress(TimeoutError, Unreachable, AgentError):
                async with asyncio.timeout(LOOK_DEADLINE):
                    return await network_of(client)
        return await _look(session, client.node.name)

    return await session.fleet.each(names, read)


async def _prove(session: AttendedSession, plan: Plan, number: int, seconds: float) -> list[str]:
    """Wait until the addresses are there, every rail carries full-size packets and a new login works."""
    problems: list[str] = []
    async for _ in poll(seconds):
        read = await _networks(session, plan.nodes, new_login=False)
        if errors := [
            f"{name}: {one.status['error']}" for name, one in read.replies.items() if one.status["error"]
        ]:
            return errors
        problems = [f"{name}: {problem}" for name, problem in read.failures.items()]
        problems += [one for name in read.replies for one in _unmet(plan, name, read.replies[name], number)]
        problems = problems or await _unanswered(session, plan)
        if not problems:
            # A node that does not change may be reached through one that does.
            logins = await _networks(session, list(session.fleet), new_login=True)
            problems = [f"a new SSH login to {name} fails: {why}" for name, why in logins.failures.items()]
        if not problems:
            break
    return problems


def _unmet(plan: Plan, name: str, network: Network, number: int) -> Iterable[str]:
    pending = network.status["pending"] or {}
    if (pending.get("number"), pending.get("stage")) != (number, "applied"):
        yield f"{name}: `netplan apply` has not finished" if pending else f"{name} has gone back already"
        return
    ports = {port.interface: port for port in network.ports}
    for one in plan.addressing.changes(name):
        port = ports.get(one.port.interface)
        if port is None or (port.addresses, port.mtu) != ((str(one.address),), one.mtu):
            has = f"{', '.join(port.addresses) or 'no address'} and MTU {port.mtu}" if port else "gone"
            yield (
                f"{one.port.interface} on {name} has {has}, not {one.address} and MTU {one.mtu}. Something other "
                "than netplan may configure it: look at `nmcli connection` and /etc/systemd/network there."
            )


async def _unanswered(session: AttendedSession, plan: Plan) -> list[str]:
    pings = await session.fleet.each(plan.names, lambda client: ping(client, plan.addressing.paths))
    # One path for each interface is enough to say what is wrong.
    failed = {
        (path.node, path.interface): describe_failure(path, answer)
        for own in pings.replies.values()
        for path, answer in own.items()
        if answer != "whole"
    }
    return [*(f"{name}: {problem}" for name, problem in pings.failures.items()), *failed.values()]


def take_back(root: Root, number: int) -> dict[str, str]:
    """Have the nodes restore their files from before a change. Return why for each that was not seen to."""
    names, program = list(root.accounts), inspect.getsource(as_root)
    for name in names:
        root.log_in_again(name)

    def ask(name: str) -> Any:
        return root.do(name, as_root.take_back, number, program)

    failures = {**root.each(ask, names[1:]), **root.each(ask, names[:1])}

    async def wait(waiting: list[str]) -> dict[str, str]:
        left: dict[str, str] = {}
        async for _ in poll(REVERT_DEADLINE):
            read = await _networks(root.session, waiting, new_login=False)
            statuses = {name: network.status for name, network in read.replies.items()}
            left = read.failures | {
                n: "it has not finished" for n in statuses if _newest(statuses[n]) == number
            }
            for name, status in statuses.items():
                if name not in left and (error := status.get("revert_error")):
                    failures[name] = f"its old files are back, but {error}"
            if not (waiting := list(left)):
                break
        return left

    return root.session.run(wait([name for name in names if name not in failures])) | failures
