"""What the user's account lacks on a node, and what that costs."""

import re
from collections.abc import Iterator

from sparkctl.checks.input import CheckInput, Result
from sparkctl.plan.release import PlacedWorkload
from sparkctl.units import GIB, MIB

# NCCL has been seen to pin 5 GB with its default buffers.
ENOUGH_MEMLOCK = 6 * GIB
LINGER = "run `sparkctl setup`, or run `sudo loginctl enable-linger $USER` on {node}"


def check_sudo(inputs: CheckInput) -> Iterator[Result]:
    caps = {node.name: node.clock_cap_mhz for node in inputs.nodes}
    for node, _, system in inputs.inspected():
        if system.root:
            way = "the helper" if system.root == "helper" else "sudo"
            yield Result(node, "ok", f"sparkctl may drop the page cache through {way}")
            continue
        wanted = {"kernel_min_free": inputs.min_free, "clock_cap_mhz": caps[node]}
        unapplied = [name for name, value in wanted.items() if value]
        cost = (
            "only the weights' own pages can be dropped from the page cache "
            "before a load, and memory is never compacted"
        )
        cost += f"; {' and '.join(unapplied)} cannot be applied" if unapplied else ""
        message = f"sparkctl has no root without a password ({system.root_refusal}), so {cost}"
        yield Result(node, "warn", message, "run `sparkctl setup`")


def check_linger(inputs: CheckInput) -> Iterator[Result]:
    for node, facts, system in inputs.inspected():
        logind, ranks = system.logind, inputs.on(node)
        if logind is None or logind.lingers:
            yield Result(
                node,
                "ok",
                f"{facts.login.user} has linger on, so its processes outlive a logout"
                if logind
                else "the node has no logind, so a logout ends nothing",
            )
            continue
        native = [placed.name for placed, rank in ranks if not placed.of_rank(rank).build.image]
        sharing = native + [placed.name for placed, rank in ranks if _shares_ipc_as_a_user(placed, rank)]
        when = (
            f"{facts.login.user} does not linger, so when the last login ends "
            "(the controller may just go to sleep)"
        )
        if logind.kills_processes:
            yield Result(
                node,
                "warn",
                f"{when}, logind kills the memory guard and every native rank",
                LINGER.format(node=node),
            )
        elif logind.removes_ipc and (sharing or not inputs.groups):
            whose = ", ".join(dict.fromkeys(sharing)) or "any native rank"
            message = f"{when}, logind deletes the shared memory of {whose}, which can kill it"
            yield Result(node, "warn", message, LINGER.format(node=node))
        else:
            yield Result(node, "ok", "linger is off, and nothing on this node depends on it")


def _shares_ipc_as_a_user(placed: PlacedWorkload, rank: int) -> bool:
    """Return True if logind would delete a container's shared memory. It spares root's, and a container's own."""
    docker = placed.of_rank(rank).docker
    options = " ".join(docker.args)
    user = docker.user or next(iter(re.findall(r"(?:--user|(?<!\S)-u)[ =](\S+)", options)), "root")
    host_ipc = not docker.user or re.search(r"--ipc[ =]host\b", options) is not None
    return host_ipc and user.partition(":")[0] not in ("root", "0")


def check_memlock(inputs: CheckInput) -> Iterator[Result]:
    for node, facts, _ in inputs.inspected():
        if facts.memlock is None:
            yield Result(node, "ok", "unlimited")
            continue
        limit = f"{facts.memlock // MIB} MiB"
        over_roce = [group.workload.name for group in inputs.over_roce(node)]
        native = [
            one.name
            for one, rank in inputs.on(node)
            if one.name in over_roce and not one.of_rank(rank).build.image
        ]
        if facts.memlock < ENOUGH_MEMLOCK and (native or (not inputs.groups and len(inputs.nodes) > 1)):
            message = (
                f"a login may lock only {limit} of memory, so RDMA can fail for "
                f"{', '.join(native) or 'a native rank'}"
            )
            remedy = f"run `sudo apt install nvidia-spark-limits && sudo reboot` on {node}"
            yield Result(node, "warn", message, remedy)
        else:
            yield Result(
                node, "ok", f"a login may lock {limit} of memory, which is enough for what runs here"
            )
