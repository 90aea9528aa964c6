"""What the node's ranks, processes, containers and declared units refer to, whoever started them."""

import contextlib
import os
import re
import time
from collections.abc import Iterable, Iterator
from typing import Any

from sparkctl.node import files, host, processes, services
from sparkctl.node.detach import user_manager
from sparkctl.node.disk import hub_cache, images
from sparkctl.node.disk.items import is_within, names_in
from sparkctl.node.disk.own_files import log_key
from sparkctl.node.rankdir import all_ranks
from sparkctl.wire.artifacts import ArtifactQuery
from sparkctl.wire.disk import Use, words_in
from sparkctl.wire.services import Service

MAPPED_FILE = re.compile(r"/.*")
# As `systemctl show` prints them. A folder that may be missing has a `!` before it.
ENVIRONMENT_FILE = re.compile(r"^EnvironmentFiles=(.*) \(ignore_errors=\w+\)$", re.MULTILINE)
WORKING_FOLDER = re.compile(r"^WorkingDirectory=!?(/.*)$", re.MULTILINE)
NOT_INSTALLED = 127


def _paths(words: Iterable[str]) -> tuple[str, ...]:
    return tuple(word for word in words if word.startswith("/"))


def of_ranks() -> Iterator[Use]:
    """A rank that has ended holds nothing, and tells when its model and its build were last used."""
    for rank in all_ranks():
        spec, idle = rank.spec(), 0.0
        with contextlib.suppress(OSError):
            idle = max(1e-3, time.time() - rank.cleared.stat().st_mtime)
        # Its weights are known exactly, where its words would stand for every revision.
        words = words_in(spec.argv)
        yield Use(
            f"running {spec.labels.workload}",
            paths=(*spec.weights, *_paths(words), *filter(None, [spec.cache])),
            builds=(log_key(spec.labels.workload), *(words if spec.container else ())),
            idle=idle,
            holds=not idle,
        )


def of_syncs() -> Iterator[Use]:
    """A sync may read or write any model, image or build here, also after its controller has gone."""
    if any(map(files.is_locked, (host.state_dir() / "syncs").glob("*.lock"))):
        yield Use("perhaps the sync that is running", is_unknown=True)


def of_processes() -> Iterator[Use]:
    """An engine closes its weights once they are on the GPU, so its command line counts as well as its files.

    Of another user's process, only the command line can be read.
    """
    for process in processes.table():
        folder = f"/proc/{process.pid}"
        words = words_in((host.read(f"{folder}/cmdline") or "").split("\0"))
        if not words:
            continue
        if {"disk", "prune"} <= set(words):  # the very command that names what is to go, or a shell around it
            words = ()
        names = ["cwd", "exe", *(f"fd/{number}" for number in names_in(f"{folder}/fd"))]
        cwd, *opened = (_target(f"{folder}/{name}") for name in names)
        if process.pid == os.getpid():  # another `disk` may be walking through the folders
            opened = [path for path in opened if not os.path.isdir(path)]
        mapped = MAPPED_FILE.findall(host.read(f"{folder}/maps") or "")
        env = dict(pair.partition("=")[::2] for pair in (host.read(f"{folder}/environ") or "").split("\0"))
        relative = (f"{cwd}/{word}" for word in words if cwd and word[0] not in "-/")
        yield Use(
            f"process {process.pid} ({process.name})",
            paths=_paths({cwd, *opened, *mapped, *words, *relative}),
            words=words,
            cache=hub_cache.cache_in(env) if env.get("HOME") else None,
            idle=0.0,
        )


def _target(link: str) -> str:
    try:
        return os.readlink(link)
    except OSError:
        return ""


def of_container(container: dict[str, Any], *, may_start: bool) -> Use:
    """One that has stopped holds its image and the models that it names, since it can be started again."""
    config, state = container.get("Config") or {}, container["State"]
    texts = [*(container.get("Args") or ()), *(config.get("Cmd") or ()), *(config.get("Env") or ())]
    mounts = [
        (one.get("Source") or "", one.get("Destination") or "") for one in container.get("Mounts") or ()
    ]
    sources = _paths(source for source, _ in mounts)
    inside = ArtifactQuery("path", "", mounts=tuple(f"{source}:{target}" for source, target in mounts))
    words = words_in([container.get("Path") or "", *texts])
    ended = images.moment_of(state.get("FinishedAt"))
    return Use(
        f"{'' if state['Running'] else 'stopped '}container {container['Name'].lstrip('/')}",
        paths=(*sources, *(inside.on_node(path) for path in _paths(words) if inside.on_node(path) != path)),
        folders=sources if state["Running"] or may_start else (),
        words=words,
        builds=(container["Image"],),
        idle=0.0 if state["Running"] else time.time() - ended if ended else None,
    )


def of_unit(service: Service) -> Use:
    """sparkctl may have stopped it for room, and must be able to start it again."""
    scope = ["--user"] if service.kind == "user_unit" else []
    properties = "--property=ExecStart,Environment,EnvironmentFiles,WorkingDirectory"
    argv = ["systemctl", *scope, "show", properties, "--", service.name]
    shown = host.run(argv, timeout=services.ASK_DEADLINE, env=user_manager())
    if shown.code not in (0, NOT_INSTALLED):
        return Use(f"perhaps unit {service.name} ({shown.complaint})", is_unknown=True)
    words = words_in([shown.out, *(host.read(file) or "" for file in ENVIRONMENT_FILE.findall(shown.out))])
    home = os.path.expanduser("~")
    start = next(iter(WORKING_FOLDER.findall(shown.out)), home if scope else "/")
    paths = tuple(os.path.normpath(os.path.join(start, word)) for word in words)
    # As for a workload without a `model`, since its command may be a `docker run` that mounts them.
    folders = tuple(path for path in paths if not is_within(home, path))
    return Use(f"unit {service.name}", paths=paths, folders=folders, words=words, builds=words)
