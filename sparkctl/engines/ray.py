"""Ray under vLLM. Each node's Ray is part of its rank, so it starts, fails and stops with it."""

import json
import posixpath
import shlex
from collections.abc import Collection, Sequence

from sparkctl.engines.base import RankSetting, is_python
from sparkctl.engines.flags import Flag, Variable
from sparkctl.engines.names import ray as names
from sparkctl.units import GIB
from sparkctl.wire import SECRET

MODULE = ("-m", "ray.scripts.scripts")
TOKEN = "ray-token"
"""The name of the secret that a group's ranks share."""

# vLLM copies rank 0's variables to Ray's workers, unless this file names them. They have their own.
# The folder has the same name at each start, since older builds put it in the compile cache's key.
HEAD = """\
own="${{VLLM_CONFIG_ROOT:-${{XDG_CONFIG_HOME:-$HOME/.config}}/vllm}}"
export VLLM_CONFIG_ROOT="${{TMPDIR:-/tmp}}/sparkctl-vllm-$(id -u)-"{group}
rm -rf "$VLLM_CONFIG_ROOT" && mkdir -m 700 "$VLLM_CONFIG_ROOT" || exit
[ ! -d "$own" ] || cp -R "$own/." "$VLLM_CONFIG_ROOT"
echo {kept_apart} >"$VLLM_CONFIG_ROOT/ray_non_carry_over_env_vars.json"
{ray} start {flags} &
until {ray} status 2>/dev/null | grep -qF '/{size}.0 GPU'; do
    kill -0 $! 2>/dev/null || exit 1
    sleep 0.5
done
exec "$@"
"""


def program(engine: str) -> list[str]:
    """The Ray that belongs to this vLLM, or to this Python."""
    return [engine, *MODULE] if is_python([engine]) else [posixpath.join(posixpath.dirname(engine), "ray")]


def worker_flags(member: RankSetting) -> list[Flag]:
    return [
        names.BLOCK.set(None, "so that the rank ends when Ray does"),
        member.meeting_flag(names.ADDRESS),
        *_node_flags(member),
    ]


def head(ray: Sequence[str], member: RankSetting, variables: Collection[str]) -> list[str]:
    """Words that start Ray, wait for every node's GPU, and then become the command that follows them."""
    flags = [names.HEAD.name, names.BLOCK.name, names.PORT.name, str(member.rendezvous_port)]
    flags.append(f"{names.DASHBOARD.name}=false")
    script = HEAD.format(
        ray=shlex.join(ray),
        flags=shlex.join([*flags, *(word for one in _node_flags(member) for word in one.words)]),
        kept_apart=shlex.quote(json.dumps(sorted({*variables, "VLLM_CONFIG_ROOT"}))),
        size=member.size,
        group=shlex.quote(f"{member.head.address}-{member.rendezvous_port}"),
    )
    return ["sh", "-c", script, "sh"]


def env(member: RankSetting) -> list[Variable]:
    variables = [
        Variable(
            "RAY_memory_monitor_refresh_ms",
            "0",
            "Ray would mistake a full GPU for a node that is out of memory",
        ),
        Variable("RAY_USAGE_STATS_ENABLED", "0", "nothing is reported to Ray's makers"),
    ]
    if member.size > 1:
        variables += [
            Variable("RAY_ADDRESS", _address(member), "this group's own Ray, and no other"),
            Variable(
                "RAY_GRACEFUL_SHUTDOWN_DRAIN_TIMEOUT_S",
                "0",
                "sparkctl waits for open requests itself before it stops a rank",
            ),
            Variable("RAY_AUTH_MODE", "token", "without a token, Ray runs code for anyone who can reach it"),
            Variable("RAY_AUTH_TOKEN", SECRET + TOKEN, "a new token is made for each attempt"),
        ]
    return variables


def _node_flags(member: RankSetting) -> list[Flag]:
    return [
        names.OWN_ADDRESS.set(member.link.address, f"this node's address on {member.link.interface}"),
        names.GPUS.set(1, "one GPU on each node"),
        names.CPUS.set(2, "Ray keeps an idle process for each CPU"),
        names.OBJECT_STORE.set(GIB, "Ray would take 30% of the memory that the GPU shares"),
    ]


def _address(member: RankSetting) -> str:
    return f"{member.head.address}:{member.rendezvous_port}"
