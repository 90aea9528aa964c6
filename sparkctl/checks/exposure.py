"""Whether a server answers the whole network without a key."""

import ipaddress
from collections.abc import Iterator

from sparkctl.checks.survey import Result, Survey
from sparkctl.engines.flags import find
from sparkctl.plan.release import Placed
from sparkctl.roce.rails import management
from sparkctl.wire.facts import Facts


def check_exposure(survey: Survey) -> Iterator[Result]:
    for node, facts, _ in survey.inspected():
        for placed, rank in survey.on(node):
            if placed.port and not placed.is_worker(rank):
                yield _judge(node, placed, rank, facts)


def _judge(node: str, placed: Placed, rank: int, facts: Facts) -> Result:
    settings, engine = placed.of_rank(rank), placed.engine
    words = [*(settings.command if isinstance(settings.command, tuple) else ()), *settings.args]
    script = getattr(settings.command, "shell", "")
    host = find(words, "--host", "--listen") or settings.host
    host = host or ("localhost" if engine.has_no_key else management(facts)[1])
    where = f"{placed.name} answers at {host}:{placed.port}"
    if _is_loopback(host):
        return Result(node, "ok", f"{where}, which only this node reaches")
    has_key = (
        settings.api_key_file
        or find(words, *engine.key_flags, "--api-key-file") is not None
        or set(engine.key_variables) & set(settings.env)
        or "--api-key" in script
    )
    if has_key:
        return Result(node, "ok", f"{where}, with a key")
    if engine.has_no_key:
        remedy = f"remove `host`, and reach it with `ssh -L {placed.port}:localhost:{placed.port} {node}`"
    else:
        remedy = "run `(umask 077; openssl rand -hex 32 >api.key)` beside the profile; set `api_key_file: ./api.key`"
    knows = engine.serves_model or engine.has_no_key
    return Result(
        node,
        "warn",
        f"{where} to anyone on its network, with no key{'' if knows else ' that sparkctl knows of'}",
        remedy,
    )


def _is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False
