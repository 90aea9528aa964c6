"""What must be on a node before a rank can start there."""

import json
import posixpath
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from sparkctl.config import placeholders
from sparkctl.config.arguments import Script
from sparkctl.config.workload import Workload
from sparkctl.engines import ray
from sparkctl.engines.flags import find
from sparkctl.plan.release import Pin, PlacedWorkload
from sparkctl.wire.artifacts import Artifact, ArtifactQuery
from sparkctl.wire.facts import Facts, Login

KEEP_ENTRYPOINT = ("image",)
SHELL = "sh"
QUANTISATION = re.compile(r":([\w.-]+)(?=@|$)")
"""As in llama.cpp's own `org/repo:Q4_K_M`."""
INTERPRETER = re.compile(r"python[\d.]*|(ba|da|z)?sh|env|node|perl|uvx?")
# Where vLLM, SGLang and llama.cpp take a draft model or a projector.
SECOND_MODELS = (
    ("--speculative-config.model", "-sc.model"),
    ("--speculative-draft-model-path", "--speculative-draft-model"),
    ("--model-draft", "--spec-draft-model", "-md"),
    ("--mmproj", "-mm"),
)


@dataclass(frozen=True)
class Needs:
    build: ArtifactQuery | None
    """What its identity rests on: the image, the declared binary, or else the program."""
    program: ArtifactQuery | None
    model: ArtifactQuery | None
    paths: tuple[ArtifactQuery, ...]
    drafts: tuple[ArtifactQuery, ...] = ()
    """The further models that `args` name."""

    @property
    def all(self) -> tuple[ArtifactQuery, ...]:
        needs = (self.build, self.program, self.model, *self.paths, *self.drafts)
        return tuple(dict.fromkeys(filter(None, needs)))


def needs_of(placed: PlacedWorkload, rank: int, login: Login, *, pinned: bool = False) -> Needs:
    """With `pinned`, the very build and revision that were launched before, whatever their names mean now."""
    needs, settings = _own_needs(placed, rank, login, pinned=pinned), placed.of_rank(rank)
    config = placed.engine.config_file(settings)
    config = on_node_if_known(config, settings, login) if config else None
    paths = (*needs.paths, *([ArtifactQuery("path", config)] if config else []))
    return replace(needs, paths=paths, drafts=tuple(_drafts(placed, rank, login, needs.model)))


def _own_needs(placed: PlacedWorkload, rank: int, login: Login, *, pinned: bool) -> Needs:
    settings = placed.of_rank(rank)
    pin = placed.pins.get(placed.node_names[rank], Pin()) if pinned else Pin()
    model = _model(placed, rank, login)
    if model and model.kind == "hub-model" and pin.model:
        model = replace(model, name=f"{model.name.partition('@')[0]}@{pin.model}")
    if image := settings.build.image:
        sources = _mounted_paths(settings, login)
        model = model and replace(model, mounts=tuple(f"{s}:{t}" for s, t, _ in mounts(settings, login)))
        mounted = tuple(ArtifactQuery("path", source) for source in sources)
        return Needs(ArtifactQuery("image", pin.image_id or image), None, model, mounted)
    paths: tuple[ArtifactQuery, ...] = (
        (ArtifactQuery("path", working_folder(settings, login)),) if settings.cwd else ()
    )
    if placed.on_ray:
        paths += tuple(filter(None, [_program(placed, rank, login, ray_of(settings, login)[0])]))
    program = _program(placed, rank, login, first_word(placed, rank))
    declared = _program(placed, rank, login, settings.build.binary) if settings.command else None
    if (build := declared or program) and not is_only_recorded(placed, rank):
        neighbours = on_node(settings.build.keep, settings, login) if settings.build.keep else ""
        kept = replace(build, neighbours=neighbours, pinned=pin.build or "")
        return Needs(kept, kept if program == build else program, model, paths)
    return Needs(build, program, model, paths)


def second_models(placed: PlacedWorkload, rank: int, login: Login) -> Iterator[str]:
    """Gives the draft models and projectors in `args`, as they are written."""
    settings = placed.of_rank(rank)
    words = [word if isinstance(word, str) else json.dumps(word) for word in settings.args]
    args = [placeholders.fill_early(word, placed.vars) or "" for word in words]
    try:
        inside = json.loads(find(args, "--speculative-config", "-sc") or "{}").get("model")
    except (ValueError, AttributeError):
        inside = None
    for name in (inside, *(find(args, *names) for names in SECOND_MODELS)):
        if isinstance(name, str) and (
            on_node_if_known(name, settings, login) if is_path(name) else "/" in name
        ):
            yield name


def with_model(placed: PlacedWorkload, model: str) -> PlacedWorkload:
    return placed.model_copy(update={"settings": placed.settings.model_copy(update={"model": model})})


def _drafts(
    placed: PlacedWorkload, rank: int, login: Login, model: ArtifactQuery | None
) -> Iterator[ArtifactQuery]:
    settings = placed.of_rank(rank)
    for name in second_models(placed, rank, login):
        need = _model(with_model(placed, name), rank, login)
        if need and need.kind == "hub-model" and settings.build.image:
            # A container sees the node's cache only where it is mounted, for the model or by the owner.
            sources = _mounted_paths(settings, login)
            is_shared = any(f"{need.within}/".startswith(f"{source}/") for source in sources)
            need = need if is_shared or (model and model.within == need.within) else None
        yield from filter(None, [need])


def on_node_if_known(written: str, settings: Workload, login: Login) -> str | None:
    """Gives None for a path inside an image or a volume, and for one that only the launch can fill in."""
    path = on_node(written, settings, login)
    if settings.build.image:
        # In a container, a relative path does not start at the home.
        path = (written.startswith(("/", "~")) and mounted_from(path, settings, login)) or ""
    return path if path.startswith("/") and "${" not in path else None


def ray_of(settings: Workload, login: Login) -> list[str]:
    if settings.build.image:
        return ray.program(settings.docker.entrypoint[-1] if settings.docker.entrypoint else "")
    binary = settings.build.binary or ""
    return ray.program(on_node(binary, settings, login) if "/" in binary else binary)


def is_only_recorded(placed: PlacedWorkload, rank: int) -> bool:
    """Return True if the build is only recorded and not copied. An interpreter's build is in its packages."""
    build = placed.of_rank(rank).build
    name = posixpath.basename(build.binary or first_word(placed, rank) or SHELL) if not build.image else ""
    return INTERPRETER.fullmatch(name) is not None and not build.keep


def pin_of(needs: Needs, facts: Facts) -> Pin:
    build, model = found(needs.build, facts), found(needs.model, facts)
    is_image = needs.build is not None and needs.build.kind == "image"
    return Pin(build=build.content, image_id=build.location if is_image else None, model=model.content)


def found(need: ArtifactQuery | None, facts: Facts) -> Artifact:
    if need is None:
        return Artifact()
    # Facts that an earlier release saved know a model by its name alone.
    return facts.artifacts.get(need.key) or facts.artifacts.get(replace(need, mounts=()).key, Artifact())


def model_for(placed: PlacedWorkload, needs: Needs, facts: Facts) -> Artifact:
    """llama.cpp takes one file, so a folder stands for the only GGUF in it, or the one that is named."""
    model = found(needs.model, facts)
    if not placed.engine.model_is_gguf or model.location in (None, *model.files):
        return model
    later_shard = r"(?<!-00001)-of-\d{5}\.gguf$|mmproj[^/]*$"
    choices = [file for file in model.files if file.endswith(".gguf") and not re.search(later_shard, file)]
    if named := quantisation_of(placed):
        choices = ggufs_in(named, choices)
    if len(choices) == 1:
        return replace(model, location=choices[0])
    several = f"holds {len(choices)} GGUF models, not one; set `model` to a file's path"
    return replace(model, error=model.error or several)


def quantisation_of(placed: PlacedWorkload) -> str | None:
    """As in `org/name:Q4_K_M`."""
    named = QUANTISATION.search(placed.settings.model or "") if placed.engine.model_is_gguf else None
    return named[1] if named else None


def ggufs_in(quantisation: str, files: Iterable[str]) -> list[str]:
    word = rf"(?i)(?<![a-z0-9]){re.escape(quantisation)}(?![a-z0-9_]).*(?<=\.gguf)$"
    return [file for file in files if re.search(word, posixpath.basename(file))]


def is_path(model: str) -> bool:
    return model.startswith(("/", "~", ".")) or model.endswith(".gguf") or model.count("/") > 1


def on_node(path: str, settings: Workload, login: Login) -> str:
    """A relative path starts at `cwd`, or in a container or without one at the node's home."""
    start = login.home if settings.build.image else working_folder(settings, login)
    return posixpath.normpath(posixpath.join(start, placeholders.expand_home(path, login.home)))


def working_folder(settings: Workload, login: Login) -> str:
    folder = "" if settings.cwd in (None, "~") else placeholders.expand_home(settings.cwd or "", login.home)
    return posixpath.normpath(posixpath.join(login.home, folder))


def mounts(settings: Workload, login: Login) -> list[tuple[str, str, str]]:
    """Source, target and options. A source without a slash is a volume."""
    parsed = []
    for mount in settings.docker.mounts:
        source, target, options = [*mount.split(":"), "", ""][:3]
        source = on_node(source, settings, login) if "/" in source or not target else source
        parsed.append((source, placeholders.expand_home(target, login.home) or source, options))
    return parsed


def _mounted_paths(settings: Workload, login: Login) -> list[str]:
    """List the paths on the node that the owner mounts, which leaves out the volumes."""
    return [source for source, _, _ in mounts(settings, login) if source.startswith("/")]


def mounted_from(path: str, settings: Workload, login: Login) -> str | None:
    """Where a path in the container comes from, if one of the user's mounts covers it."""
    deepest_first = sorted(mounts(settings, login), key=lambda mount: -len(mount[1]))
    for source, target, _ in deepest_first if settings.build.image else ():
        if f"{path}/".startswith(f"{target.rstrip('/')}/"):
            return source + path[len(target.rstrip("/")) :]
    return None


def _model(placed: PlacedWorkload, rank: int, login: Login) -> ArtifactQuery | None:
    settings, engine = placed.of_rank(rank), placed.engine
    if not settings.model or (placed.is_worker(rank) and not engine.workers_read_model):
        return None
    if is_path(settings.model):
        path = on_node(settings.model, settings, login)
        path = mounted_from(path, settings, login) or path
        return ArtifactQuery("model", path) if path.startswith("/") else None
    if not engine.reads_hub_cache:
        return None
    home = placed.known_env(rank).get("HF_HOME") or "~/.cache/huggingface"
    cache = on_node(placed.known_env(rank).get("HF_HUB_CACHE") or f"{home}/hub", settings, login)
    name = QUANTISATION.sub("", settings.model) if engine.model_is_gguf else settings.model
    return ArtifactQuery("hub-model", name, mounted_from(cache, settings, login) or cache)


def first_word(placed: PlacedWorkload, rank: int) -> str | None:
    settings = placed.of_rank(rank)
    if isinstance(settings.command, Script):
        return SHELL
    if settings.command:
        return placeholders.fill_early(settings.command[0], placed.vars)
    named = [settings.build.binary] if settings.build.binary else []
    return placed.engine.program(named, rank if placed.is_group else 0)[0]


def _program(placed: PlacedWorkload, rank: int, login: Login, name: str | None) -> ArtifactQuery | None:
    settings = placed.of_rank(rank)
    if name is None:
        return None
    if "/" in name:
        return ArtifactQuery("program", on_node(name, settings, login))
    path = placed.known_env(rank).get("PATH")
    return ArtifactQuery("program", name, placeholders.expand_home(path, login.home) if path else login.path)
