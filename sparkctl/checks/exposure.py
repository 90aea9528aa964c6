"""Whether a server answers the whole network without a key."""

import ipaddress
from collections.abc import Iterator

from sparkctl.checks.input import CheckInput, Result
from sparkctl.config import placeholders
from sparkctl.engines.base import words_of
from sparkctl.engines.flags import find
from sparkctl.plan.release import PlacedWorkload
from sparkctl.roce.rails import management
from sparkctl.wire.facts import Facts

THROUGH_THE_GATEWAY = (
    "set `host: 127.0.0.1`, and let clients in through the gateway, which has its own `api_key_file`"
)


def check_exposure(inputs: CheckInput) -> Iterator[Result]:
    for node, facts, _ in inputs.inspected():
        for placed, rank in inputs.on(node):
            if placed.port and not placed.is_worker(rank):
                yield _judge(node, placed, rank, facts)


def _judge(node: str, placed: PlacedWorkload, rank: int, facts: Facts) -> Result:
    settings, engine = placed.of_rank(rank), placed.engine
    words = words_of(settings)
    host = settings.host or ("localhost" if engine.has_no_key else management(facts)[1])
    if written := find(words, *engine.host_flags, "--host", "--listen"):
        host = _filled(written, host, placed, node)
    where = f"{placed.name} answers at {host}:{placed.port}"
    if _is_loopback(host):
        return Result(node, "ok", f"{where}, which only this node reaches")
    has_key = (
        settings.api_key_file
        or find(words, *engine.key_flags, "--api-key-file") is not None
        or set(engine.key_variables) & set(settings.env)
    )
    # Such an engine is on loopback by default. A `host` key is the owner's choice; a pasted `--listen` is not.
    if engine.has_no_key and settings.host and written in (None, "${host}"):
        return Result(node, "ok", f"{where} to anyone on its network, with no key, as `host` asks")
    if has_key and engine.name == "vllm":
        # vLLM 0.36, entrypoints/serve/middleware/authenticate.py: only /v1, /v2, /inference and /cohere are guarded.
        return Result(
            node,
            "warn",
            f"{where} to anyone on its network: vLLM's key does not guard /invocations, which generates text",
            THROUGH_THE_GATEWAY,
        )
    if has_key:
        return Result(node, "ok", f"{where}, with a key")
    if engine.has_no_key:
        remedy = (
            f"set `host: 127.0.0.1` and reach it with `ssh -L {placed.port}:localhost:{placed.port} "
            f"{node}`; if the whole network should reach it, put the address in `host` and not in `args`"
        )
    elif engine.name == "vllm":
        # A key would only bring the warning above.
        remedy = THROUGH_THE_GATEWAY
    else:
        remedy = (
            "run `(umask 077; openssl rand -hex 32 >api.key)` in the profile's folder, "
            f"and give {placed.name} `api_key_file: ./api.key`"
        )
    knows = engine.serves_model or engine.has_no_key
    no_key = "no key" if knows else "no key that sparkctl knows of"
    return Result(node, "warn", f"{where} to anyone on its network, with {no_key}", remedy)


def _filled(written: str, host: str, placed: PlacedWorkload, node: str) -> str:
    """Fill in an address's placeholders. If only the launch will know the address, return the node's name."""
    values = {"host": host, **{f"vars.{name}": value for name, value in placed.vars.items()}}
    try:
        filled = placeholders.fill(written, values)
    except KeyError:
        return node
    return node if "$" in filled else filled


def _is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False
