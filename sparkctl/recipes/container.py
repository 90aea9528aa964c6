"""The recipe's image, mods, hooks and Docker options."""

import os
import re
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from sparkctl.engines import ENGINES
from sparkctl.recipes.draft import Draft
from sparkctl.recipes.environment import RUNTIME_CACHE
from sparkctl.recipes.recipe import Unconvertible

MAX_FOLDERS_UP = 4
ROOT = ("root", "0", "0:0")
MODEL_CACHES = ("/cache/huggingface", "/root/.cache/huggingface")
# What sparkctl does in any case.
USUAL = {"network": ("host",), "gpus": ("all", "device=0", "0"), "gpu_access_mode": ("gpus",)}
WHY_NOT = {
    "network": "ranks meet on the host's network",
    "entrypoint": "the engine is the container's main process",
    "auto_remove": "sparkctl removes the container once it has saved the log",
    "restart_policy": "sparkctl restarts the ranks together, since one alone cannot rejoin",
}


def convert_build(draft: Draft, file: Path, profiles: Path) -> dict[str, Any]:
    recipe = draft.recipe
    if not (image := recipe.container or draft.runtime.image):
        raise Unconvertible("has no image to run in; add `container`")
    if not recipe.container:
        draft.notes.append(f"the recipe names no `container`, so {image} is assumed")
    elif "/" not in image:
        draft.notes.append(f"{image} is in no registry; build it on one node, and `sparkctl sync` copies it")
    named = recipe.mods or recipe.runtime_config.get("mods") or []
    mods = [_mod(draft, str(mod), file, profiles) for mod in (named if isinstance(named, list) else [named])]
    return {"image": image, "mods": mods}


def _mod(draft: Draft, reference: str, file: Path, profiles: Path) -> str:
    name = re.sub(r"^(@[^/]+/)?(\./)?(mods/)?", "", reference).rstrip("/")
    folders = Path(os.path.abspath(file)).parents[:MAX_FOLDERS_UP]
    places = [folders[0] / name, *(folder / "mods" / name for folder in folders)]
    found = next((os.path.normpath(place) for place in places if os.path.isfile(place / "run.sh")), None)
    own = os.path.join("..", "mods", re.sub(r"^(\.\./)+(mods/)?", "", name))
    folder = found or os.path.normpath(profiles / own)
    state = "" if os.path.isdir(folder) else "; it was not found, so put it there"
    draft.warnings.append(f"the mod {folder} runs as root, once, to patch the image{state}")
    if os.path.basename(name) == "drop-caches" or (found and _leaves_a_process(Path(found, "run.sh"))):
        draft.notes.append(
            f"any process that the mod {name} starts ends when the image is "
            "patched; sparkctl drops the page cache itself"
        )
    return found or own


def _leaves_a_process(script: Path) -> bool:
    return re.search(rb"(?m)^[^#\n]*[^&]&\s*$", script.read_bytes()) is not None


def convert_docker(draft: Draft, exports: list[str]) -> dict[str, Any]:
    config = draft.recipe.executor_config
    user = None if config.user in ROOT else config.user
    if user and "$" in user:
        draft.notes.append(f"executor_config.user {user} is dropped; set `docker.user` to the node's uid")
        user = None
    args = _options(draft)
    for key, value in config.others.items():
        if value not in USUAL.get(key, ()):
            why = WHY_NOT.get(key, "`docker.args` takes any option")
            draft.notes.append(f"executor_config.{key} is dropped; {why}")
    for volume in config.volumes:
        draft.warnings.append(f"the container gets the node's {volume}")
    mounts = [re.sub(r"^\$(HOME|\{HOME\})/", "~/", volume) for volume in config.volumes]
    targets = {mount.split(":")[:2][-1].rstrip("/") for mount in mounts}
    mounts += [f"{source}:{target}" for source, target in _caches(draft) if target not in targets]
    program = draft.workload.pop("program", None)
    return {"entrypoint": _entrypoint(draft, exports, program), "user": user, "mounts": mounts, "args": args}


def _options(draft: Draft) -> list[str]:
    config = draft.recipe.executor_config
    rights = {"--cap-add": config.cap_add, "--security-opt": config.security_opt, "--device": config.devices}
    granted = [[flag, value] for flag, values in rights.items() for value in values]
    granted += [["--privileged"]] * config.privileged + [["--ipc", config.ipc]] * (config.ipc == "host")
    if granted:
        flags = " ".join(map(" ".join, granted))
        draft.warnings.append(f"the container gets more rights on the node: {flags}")
    if config.ipc not in ("", "host"):
        draft.notes.append("executor_config.ipc is dropped; sparkctl sets it to suit `docker.user`")
    labels = config.labels
    others = {
        "--ulimit": config.ulimit,
        "--shm-size": [config.shm_size],
        "--memory": [config.memory_limit],
        "--label": [f"{key}={value}" for key, value in labels.items()]
        if isinstance(labels, dict)
        else labels,
    }
    limits = [[flag, value] for flag, values in others.items() for value in values if value]
    return [word for option in granted + limits for word in option]


def _caches(draft: Draft) -> Iterator[tuple[str, str]]:
    """Yield those of the launchers' own mounts that the recipe counts on."""
    mentioned = repr([draft.workload, draft.vars, draft.recipe.env, draft.recipe.pre_exec])
    yield from (("~/.cache/huggingface", path) for path in MODEL_CACHES if path in mentioned)
    if RUNTIME_CACHE in mentioned:
        yield "sparkctl-runtime", RUNTIME_CACHE
    if draft.recipe.runtime_cache in (False, {"enabled": False}):
        draft.notes.append(
            "`runtime_cache` is not carried over; sparkctl keeps compiled kernels on each node"
        )


def _entrypoint(draft: Draft, exports: list[str], program: str | None) -> list[str]:
    """Return an entrypoint. Exports and hooks run first, in a shell that then becomes the engine."""
    lines = [*exports, *_hooks(draft)]
    if not lines:
        return [program] if program else []
    if not program:
        program = "env" if "command" in draft.workload else ENGINES[draft.runtime.engine].default_program[0]
    return ["bash", "-c", "\n".join([*lines, 'exec "$@"', ""]), "bash", program]


def _hooks(draft: Draft) -> Iterator[str]:
    for hook in draft.recipe.pre_exec:
        if not isinstance(command := hook.get("command") if isinstance(hook, dict) else hook, str):
            draft.warnings.append(f"this pre_exec hook is not carried over; make it a mod: {hook}")
            continue
        if draft.recipe.executor_config.user not in ("", *ROOT):
            draft.notes.append("a pre_exec hook runs as `docker.user`; make it a mod if it needs root")
        command = draft.values.fill(command).strip()
        draft.warnings.append(f"a pre_exec hook runs in each container at each start: {command}")
        if isinstance(hook, dict) and hook.get("timeout"):
            draft.notes.append(
                "a pre_exec hook's `timeout` is dropped; `timeouts.start` covers the whole start"
            )
        yield f"bash -c {shlex.quote(command)} || exit"
