"""Finds the weights on a node: in its Hugging Face caches, where a profile says, where `sync` put them, and nearby."""

import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from sparkctl.node import fetched, host
from sparkctl.node.disk import hub_cache
from sparkctl.node.disk.items import (
    ASIDE,
    FileSystem,
    Item,
    and_above,
    is_real_folder,
    is_within,
    names_in,
    short,
)
from sparkctl.node.weights import config, layout
from sparkctl.wire import artifacts
from sparkctl.wire.artifacts import ArtifactQuery
from sparkctl.wire.disk import WEIGHTS

USUAL_FOLDER = "models"
# Deep enough for ~/models/ORG/NAME/QUANTISATION.
USUAL_DEPTH = 3


def find(named: Iterable[ArtifactQuery], records: Sequence[fetched.Fetched], disk: FileSystem) -> list[Item]:
    caches, paths = {hub_cache.cache_in({}), hub_cache.cache_in(os.environ)}, set[str]()
    for need in named:
        (caches if need.kind == "hub-model" else paths).add(need.within or need.name)
    paths |= {record.where for record in records if record.kind in ("model", "file")}
    paths |= set(filter(None, [second_folder(path) for path in paths]))
    places = {place for path in paths for place in (disk.place(path), disk.real(path))}
    for place in list(places):
        cache, is_in_one, _ = place.partition(f"/{hub_cache.PREFIX}")
        if is_in_one:
            caches.add(cache)
            places.remove(place)
    items = [
        item for cache in sorted(set(map(disk.real, caches))) for item in hub_cache.items_in(cache, disk)
    ]
    for place in sorted(_with_neighbours(places, disk)):
        name = os.path.basename(place).removeprefix(ASIDE)
        start = place.removesuffix(name)
        own = [start + split for split in layout.splits_of(name) if os.path.lexists(start + split)]
        if own[:1] == [place]:
            items.append(disk.measure(Item(WEIGHTS, short(place.replace(ASIDE, "")), own, aliases=own[:])))
    for item in items:
        if second := second_folder(item.paths[0]):
            item.links.update(disk.trail(second))
    return items


def second_folder(model: str) -> str | None:
    """Return the folder in which a model's `config.json` says that its weights are."""
    return config.config_of(layout.Model(Path(model), Path(model), ())).weights_at


def _with_neighbours(places: set[str], disk: FileSystem) -> set[str]:
    home, state = disk.real(str(Path.home())), disk.real(str(host.state_dir()))
    # A profile may say `model: ~/`, and that must never be something to remove.
    found = {place for place in places if not is_within(state, place) and not is_within(home, place)}
    found |= {
        f"{folder}/{split}" for folder, name in map(os.path.split, found) for split in layout.splits_of(name)
    }
    near = set(_models_in(disk.real(f"{home}/{USUAL_FOLDER}"), USUAL_DEPTH))
    for folder in set(map(os.path.dirname, places)):
        found.update(f"{folder}/{name}" for name in names_in(folder) if name.startswith(ASIDE))
        if not is_within(home, folder) and not _is_model(folder):
            near.update(_models_in(folder, 1))
    # A part of a model is no model of its own.
    return found | {path for path in near if (found | near).isdisjoint(and_above(os.path.dirname(path)))}


def _models_in(folder: str, depth: int) -> Iterator[str]:
    for name in names_in(folder):
        path = f"{folder}/{name}"
        if name.startswith(ASIDE):
            yield path
        elif name.startswith((".", hub_cache.PREFIX)):
            continue
        elif _is_model(path) if os.path.isdir(path) else name.endswith((".gguf", ".safetensors", ".ckpt")):
            yield path
        elif depth > 1 and is_real_folder(path):
            yield from _models_in(path, depth - 1)


def _is_model(folder: str) -> bool:
    """Tell one model's folder from a folder of models, each of which is one GGUF file or a folder."""
    names = names_in(folder)
    has_weights = any(name.endswith(artifacts.WEIGHTS) for name in names)
    is_described = "config.json" in names and (has_weights or any(".safetensors" in name for name in names))
    return (
        is_described
        or "model_index.json" in names
        or any("-of-" in n and n.endswith(".safetensors") for n in names)
    )
