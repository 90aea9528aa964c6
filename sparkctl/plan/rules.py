"""Refuses workload settings that could never work, whatever state the nodes are in."""

import ipaddress
import itertools
import re

from sparkctl.config import placeholders
from sparkctl.config.profile import JOB, templates
from sparkctl.config.values import SettingError
from sparkctl.config.workload import SERVICE_KINDS, Workload
from sparkctl.plan.needs import KEEP_ENTRYPOINT
from sparkctl.plan.release import PlacedWorkload

FOR_A_SERVICE = {"engine", "nodes", "class_", "memory", "timeouts", "port", "control", *SERVICE_KINDS}
GID_VARIABLES = ("NCCL_IB_GID_INDEX", "B12X_ROCE_GID_INDEX")


def check_workload(placed: PlacedWorkload) -> None:
    settings, engine = placed.settings, placed.engine
    named = [kind for kind in SERVICE_KINDS if getattr(settings, kind)]
    if engine.name == "external":
        if len(named) != 1:
            raise SettingError(
                (), "an external service has exactly one of `unit`, `user_unit` and `container`"
            )
        for key in sorted(settings.model_fields_set - FOR_A_SERVICE):
            raise SettingError((key,), "means nothing for a service that sparkctl does not launch; remove it")
        return
    for key in (*named, *(["control"] if settings.control else [])):
        raise SettingError((key,), "is only for `engine: external`")
    _check_key(placed)
    _check_group(placed)
    for rank in range(len(placed.nodes)):
        _check_rank(placed, placed.of_rank(rank))
    if settings.backend and engine.name != "vllm":
        raise SettingError(("backend",), "is only for vllm")
    if placed.on_ray and settings.docker.entrypoint == KEEP_ENTRYPOINT:
        raise SettingError(
            ("docker", "entrypoint"),
            "cannot be `image` with Ray, which must start before the "
            "engine; name the engine's program instead",
        )
    probes_port = settings.openai or (settings.ready and not settings.ready.log)
    if probes_port and not placed.port:
        raise SettingError(("openai" if settings.openai else "ready",), "needs `port`")
    if settings.workers and settings.workers.ready and settings.workers.ready.http:
        raise SettingError(("workers", "ready"), "takes {port: true}, for `rendezvous_port`, or {log: REGEX}")
    if placed.port == placed.rendezvous_port and len(placed.groups[0].ranks) > 1:
        raise SettingError(
            ("port",),
            f"{placed.port} is also the port on which the ranks meet; set another `port` or `rendezvous_port`",
        )
    if settings.host and settings.host != "localhost":
        try:
            ipaddress.ip_address(settings.host)
        except ValueError:
            raise SettingError(("host",), f'expected an IP address to bind, not "{settings.host}"') from None


def _check_key(placed: PlacedWorkload) -> None:
    """Refuse an `api_key_file` that would not reach the server, which would then be open."""
    settings, engine = placed.settings, placed.engine
    by_hand = any("api_key_file" in placeholders.names_in(template) for _, template in templates(settings))
    if by_hand and not settings.api_key_file:
        raise SettingError((), "uses ${api_key_file}, so it needs `api_key_file`")
    if not settings.api_key_file or by_hand:
        return
    if engine.has_no_key:
        raise SettingError(
            ("api_key_file",),
            f"{engine.name} has no keys; remove `api_key_file`, and keep the server on loopback",
        )
    if (placed.of_rank(0).command or not engine.serves_model) and not engine.takes_key_in_env:
        how = "pass it ${api_key_file}, or a secret in `env` written {file: PATH}"
        raise SettingError(("api_key_file",), f"cannot be handed to a command of your own; {how}")


def _check_group(placed: PlacedWorkload) -> None:
    size, engine = len(placed.groups[0].ranks), placed.engine
    if size == 1 or placed.settings.command:
        return
    # As when rank 0's command line is pasted for all of them.
    shared = placed.settings.workers is None or placed.settings.workers.args is None
    rank = engine.rank_option
    if shared and rank and (rank.given(placed.settings.args) or "").isdecimal():
        raise SettingError(
            ("args",),
            f"gives every rank the same {rank.name}; take that flag out, and sparkctl gives each rank its own",
        )
    if misfit := engine.misfit(placed.of_rank(0), size):
        raise SettingError(("args",), misfit)


def _check_rank(placed: PlacedWorkload, settings: Workload) -> None:
    if settings.command is None:
        if placed.engine.serves_model and not settings.model:
            raise SettingError((), "`model` is missing")
        if not placed.engine.default_program and not (settings.build.binary or settings.build.image):
            raise SettingError((), "`command` is missing")
        # What only the launch can fill in is taken to be sound.
        words = ["1" if "${" in str(word) else str(word) for word in settings.args]
        if problem := placed.engine.bad_value(words):
            raise SettingError(("args",), problem)
    for name in GID_VARIABLES:
        value = settings.env.get(name, "-1")
        if isinstance(value, str) and not re.fullmatch(r"-1|\d+|\$\{.*\}", value):
            raise SettingError(
                ("env", name),
                f'expected an index or -1, not "{value}"; it is best to remove it, '
                "since sparkctl finds the index at each start",
            )


def check_sharing(new: PlacedWorkload, earlier: PlacedWorkload) -> None:
    if new.name == earlier.name:
        raise SettingError((), f'a workload is called "{JOB}" too; give that one another name')
    own = [placed for placed in (new, earlier) if not placed.in_base]
    if len(own) == 1 and own[0].settings.exclusive:
        return  # it displaces `base`
    for (rank, node), (other_rank, other_node) in itertools.product(
        enumerate(new.node_names), enumerate(earlier.node_names)
    ):
        if node != other_node:
            continue
        if new.settings.exclusive or earlier.settings.exclusive:
            owner = new.name if new.settings.exclusive else earlier.name
            raise SettingError(
                ("nodes",),
                f"shares {node} with {earlier.name}, and {owner} is exclusive; give them different `nodes`",
            )
        for port in set(new.ports_of(rank)) & set(earlier.ports_of(other_rank)):
            key = "port" if port == new.port else "rendezvous_port"
            raise SettingError(
                (key,), f"{earlier.name} already uses port {port} on {node}; set another `{key}`"
            )
