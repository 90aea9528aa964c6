"""Lists all that a profile or a release refers to on a node, so that `disk prune` leaves it there.

It errs towards more: any word of a command, an argument or a variable may be a model's id or a path.
"""

from collections.abc import Iterator

from sparkctl.plan import needs
from sparkctl.plan.release import PlacedWorkload, Release
from sparkctl.wire.artifacts import ArtifactQuery
from sparkctl.wire.disk import Use, words_in
from sparkctl.wire.facts import Login

# These are read exactly. As mere words they would stand for every revision, and for whatever has the image's name now.
READ_EXACTLY = {"model", "build", "head", "workers", "nodes"}


def uses_of(release: Release, by: str, login: Login) -> list[Use]:
    """Every rank counts on every node, since a fallback, a `sync` or a shared disk may take any node's copy."""
    uses = []
    for placed in release.everything:
        # Workers differ only in what they were launched from.
        ranks = {
            (bool(rank), repr(placed.pins.get(node))): rank for rank, node in enumerate(placed.node_names)
        }
        uses += [_of_rank(placed, rank, by, login) for rank in ranks.values()]
    return list(dict.fromkeys(uses))


def _of_rank(placed: PlacedWorkload, rank: int, by: str, login: Login) -> Use:
    if placed.service:
        return Use(by, services=(placed.service,))
    settings, pin = placed.of_rank(rank), placed.pins.get(placed.node_names[rank])
    own = needs.needs_of(placed, rank, login, pinned=True)
    texts = _texts(settings.model_dump(mode="json", exclude=READ_EXACTLY, exclude_defaults=True))
    texts = (_filled(text, placed, login) for text in (*texts, *placed.vars.values()))
    # An engine that fetches its own models may still keep them in the Hugging Face cache.
    has_model = own.model is not None or placed.is_worker(rank)
    words = words_in([*texts, *([] if has_model or not settings.model else [settings.model])])
    named = {
        place
        for word in words
        if needs.is_path(word) or "/" in word
        for place in _places(word, placed, rank, login)
    }
    named |= {source for source, _, _ in needs.mounts(settings, login) if source.startswith("/")}
    programs = {path for need in own.all if need.kind in ("path", "program") for path in _paths_of(need)}
    folder = needs.working_folder(settings, login)
    images = [settings.build.image] if not (pin and pin.image_id) else [pin.image_id]
    hashes = [pin.build, pin.model, placed.patch_key(rank)] if pin else []
    return Use(
        by,
        models=tuple(filter(None, [own.model, *own.drafts])),
        paths=tuple(sorted(named | programs)),
        folders=() if placed.settings.model else tuple(sorted(named - {"/", login.home, folder})),
        words=words,
        # A script may start a container by itself.
        builds=(*filter(None, [*images, *hashes]), *(words if settings.command else ())),
    )


def _texts(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from _texts(inner)


def _filled(text: str, placed: PlacedWorkload, login: Login) -> str:
    for name, value in placed.vars.items():
        text = text.replace(f"${{vars.{name}}}", value)
    for variable in ("$${HOME}", "${HOME}", "$HOME"):
        text = text.replace(variable, login.home)
    return text


def _places(word: str, placed: PlacedWorkload, rank: int, login: Login) -> Iterator[str]:
    settings = placed.of_rank(rank)
    path = needs.on_node(word, settings, login)
    if (place := needs.mounted_from(path, settings, login) or path).startswith("/"):
        yield place


def _paths_of(need: ArtifactQuery) -> list[str]:
    if "/" in need.name:
        return [need.name, *filter(None, [need.neighbours])]
    return [f"{folder}/{need.name}" for folder in need.within.split(":") if folder.startswith("/")]
