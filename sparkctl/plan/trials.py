"""Works out what to try on a node before a rank starts there, and where the rank keeps what it is sent."""

import glob
import posixpath
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from sparkctl.config import placeholders
from sparkctl.config.workload import Workload
from sparkctl.engines.flags import Option, without
from sparkctl.engines.names import flare
from sparkctl.plan.container import access_options, account_for
from sparkctl.plan.needs import (
    KEEP_ENTRYPOINT,
    Needs,
    first_word,
    found,
    is_path,
    model_for,
    mounted_from,
    mounts,
    needs_of,
    on_node,
    on_node_if_known,
)
from sparkctl.plan.ranks import plan_group
from sparkctl.plan.release import Group, PlacedWorkload
from sparkctl.roce.rails import rails_of
from sparkctl.wire.artifacts import WEIGHTS, Artifact
from sparkctl.wire.caches import caches_folder
from sparkctl.wire.facts import Facts, Login
from sparkctl.wire.trials import Trial

PACKAGES = {"vllm": "vllm", "sglang": "sglang"}
# Those of the owner's variables that decide what is found. The others may hold secrets.
SEARCH_VARIABLES = ("PATH", "PYTHONPATH", "LD_LIBRARY_PATH", "NVIDIA_", "CUDA_")
MAX_FILES = 1000
ALONGSIDE = ("--pull", "never", "--network", "host", "--oom-score-adj", "1000")


def trials_of(placed: PlacedWorkload, rank: int, facts: Facts, *, pinned: bool) -> Iterator[Trial]:
    """Gives none while something is missing, since Docker would create a missing mount as root."""
    settings, login = placed.of_rank(rank), facts.login
    needs = needs_of(placed, rank, login, pinned=pinned)
    build, model = found(needs.build, facts), model_for(placed, needs, facts)
    if not build.content or model.error or any(found(need, facts).error for need in needs.all):
        return
    trial = Trial("flags", build.content, env=_search_variables(placed.known_env(rank), login))
    if settings.build.image:
        has_rails = placed.is_group and len(placed.nodes) > 1 and any(rails_of(facts))
        rails = ("--device", "/dev/infiniband") if has_rails else ()
        # A mod may be what installs the program.
        is_final = pinned or not settings.build.mods
        program = _program_in_image(placed, rank, login) if is_final else ""
        trial = replace(
            trial,
            program="" if _is_in_a_volume(program, settings, login) else program,
            image=build.location or "",
            options=(*ALONGSIDE, *rails, *_leaving_nothing(access_options(placed, rank, login, model))),
            watched=tuple(need.name for need in needs.paths),
        )
        files = _files_in_container(placed, settings, login, needs, model)
        yield replace(trial, kind="container", words=tuple(files), watched=(*trial.watched, *files.values()))
    else:
        program = found(needs.program, facts).location or ""
        trial = replace(trial, program=program, watched=(program,))
    if not (trial.program and runs_the_engine_itself(placed, rank)):
        return
    words = (*placed.engine.verb(), "--help")
    yield replace(trial, words=words, package=PACKAGES.get(placed.engine.name, ""))
    if placed.engine.name == "flare" and model.location:
        core = _path_in_container(settings, login, model.location, model.location)
        primary = [file for file in model.files if posixpath.basename(file) == "model.safetensors"]
        watched = (*trial.watched, *(primary or model.files[:1]))
        yield replace(trial, kind="core", words=("inspect", core, "--json", "--unverified"), watched=watched)


def runs_the_engine_itself(placed: PlacedWorkload, rank: int) -> bool:
    """Says whether the rank's first word is the engine's server, with nothing of the owner's around it."""
    settings = placed.of_rank(rank)
    entrypoint = settings.docker.entrypoint if settings.build.image else ()
    is_wrapped = settings.command or entrypoint == KEEP_ENTRYPOINT or len(entrypoint) > 1
    return placed.engine.serves_model and not is_wrapped and not (placed.on_ray and rank)


def argvs_of(group: Group, facts: Mapping[str, Facts], *, pinned: bool) -> dict[int, tuple[str, ...]]:
    """Gives each rank's own command line, as it would be started now."""
    if not set(group.nodes) <= set(facts):
        return {}
    return {plan.spec.labels.rank: plan.argv for plan in plan_group(group, facts, "", 0, pinned=pinned)}


def _program_in_image(placed: PlacedWorkload, rank: int, login: Login) -> str:
    settings = placed.of_rank(rank)
    if entrypoint := settings.docker.entrypoint:
        return "" if entrypoint == KEEP_ENTRYPOINT or placed.is_worker(rank) else entrypoint[0]
    if placed.on_ray and rank:
        return "ray"
    if not (settings.command or placed.engine.default_program):
        return ""
    return placeholders.expand_home(first_word(placed, rank) or "", login.home)


def _search_variables(env: Mapping[str, str], login: Login) -> dict[str, str]:
    return {
        name: ":".join(placeholders.expand_home(part, login.home) for part in value.split(":"))
        for name, value in env.items()
        if name.startswith(SEARCH_VARIABLES)
    }


def _leaving_nothing(options: Sequence[str]) -> tuple[str, ...]:
    """Drops named volumes and --cidfile, which Docker would create and keep."""
    kept: list[str] = []
    for word in without(options, ["--cidfile"]):
        if kept[-1:] in (["-v"], ["--volume"]) and not word.startswith("/"):
            kept.pop()
        else:
            kept.append(word)
    return tuple(kept)


def _is_in_a_volume(program: str, settings: Workload, login: Login) -> bool:
    """A bare name may be found on a PATH that leads into one."""
    volumes = [target for source, target, _ in mounts(settings, login) if not source.startswith("/")]
    places = [program] if "/" in program else str(settings.env.get("PATH", "")).split(":")
    return any(f"{place}/".startswith(f"{target.rstrip('/')}/") for place in places for target in volumes)


def _files_in_container(
    placed: PlacedWorkload, settings: Workload, login: Login, needs: Needs, model: Artifact
) -> dict[str, str]:
    """Gives the files that a load must open, by their paths in the container and on the node."""
    if not (needs.model and model.location):
        return {}
    second = model.second.files if model.second else ()
    if placed.engine.model_is_gguf:
        needed = [model.location]
    else:
        needed = [
            file for file in model.files if file.endswith((*WEIGHTS, "/config.json", "/tokenizer.json"))
        ]

    def inside(file: str) -> str:
        if model.second and file in second:
            return f"{(model.config.weights_at or '').rstrip('/')}{file.removeprefix(model.second.location or '')}"
        return _path_in_container(settings, login, needs.model.name if needs.model else "", file)

    return {inside(file): file for file in needed[:MAX_FILES]}


def _path_in_container(settings: Workload, login: Login, model_on_node: str, file: str) -> str:
    written = on_node(settings.model or "", settings, login) if is_path(settings.model or "") else ""
    if written and mounted_from(written, settings, login) and file.startswith(model_on_node):
        return written + file.removeprefix(model_on_node)
    return file


def trust_store_of(placed: PlacedWorkload, rank: int, login: Login) -> str | None:
    """Gives the file on the node in which a Flare rank looks for the keys that it trusts."""
    if placed.engine.name != "flare" or not runs_the_engine_itself(placed, rank):
        return None
    return _flare_store(placed, rank, login, "~/.config/flare/trust.toml", flare.TRUST_STORE)


def cache_of(placed: PlacedWorkload, rank: int, login: Login) -> str | None:
    """Gives a pattern for the folders on the node into which a worker copies its share of the model."""
    if not (placed.is_worker(rank) and runs_the_engine_itself(placed, rank)):
        return None
    settings, folder = placed.of_rank(rank), None
    if placed.engine.name == "flare":
        folder = _flare_store(placed, rank, login, "~/.cache/flare", flare.CORE_CACHE)
    elif placed.engine.name == "llama.cpp":
        if not isinstance(named := settings.env.get("LLAMA_CACHE"), str):
            return f"{glob.escape(caches_folder(login.state_dir))}/*/*/llama.cpp"
        folder = on_node_if_known(named, settings, login)
    return folder and glob.escape(folder)


def _flare_store(placed: PlacedWorkload, rank: int, login: Login, usual: str, option: Option) -> str | None:
    settings = placed.of_rank(rank)
    if named := option.given(settings.args):
        return on_node_if_known(named, settings, login)
    has_the_home = not settings.build.image or account_for(placed, rank, login)
    return on_node(usual, settings, login) if has_the_home else None
