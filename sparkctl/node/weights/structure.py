"""Whether a model is whole, by its indexes and headers. No weights are read."""

import collections
import functools
import os
import posixpath
import re
import stat
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from sparkctl.node.weights import gguf, records, safetensors
from sparkctl.node.weights.config import config_of
from sparkctl.node.weights.layout import MAX_FILES, SPLIT, Model, is_inside, size_of, splits_of
from sparkctl.wire.artifacts import WEIGHTS, Flaw

INDEX = re.compile(r".*\.(safetensors|bin)\.index(\.\w+)?\.json", re.DOTALL)
SHARD = re.compile(r"(.*-)(\d{5,6})(-of-(\d{5,6})\.safetensors)", re.DOTALL)
FLAWS_NAMED = 3


def flaws_of(model: Model) -> tuple[Flaw, ...]:
    flaws, indexes = {}, {}
    large = records.large_files(model)
    for name in model.names:
        try:
            if shards := _read(model.folder / name):
                indexes[name] = [posixpath.join(posixpath.dirname(name), shard) for shard in shards]
            if name in large and (size := size_of(model.folder / name)) != large[name].size:
                raise ValueError(f"has {size:,} bytes, not {large[name].size:,}")
        except ValueError as error:
            flaws[name] = Flaw(name, "damaged", str(error))
        except FileNotFoundError:
            flaws[name] = Flaw(name, "missing", "is a link to nothing")
        except OSError as error:
            state = "unreadable" if isinstance(error, PermissionError) else "damaged"
            flaws[name] = Flaw(name, state, f"cannot be read: {error.strerror}")
    for name in set(_expected(model, _placed(model, indexes))).difference(model.names):
        if not os.path.exists(model.folder / name):
            flaws[name] = Flaw(name, "missing", "is missing")
    return tuple(flaws[name] for name in sorted(flaws))


def verdict(model: Model, flaws: Sequence[Flaw]) -> str | None:
    """Say why a model cannot be loaded. A file that this user cannot read does not count either way."""
    if broken := [flaw for flaw in flaws if flaw.state != "unreadable"]:
        more = f"; and {len(broken) - FLAWS_NAMED} more" if len(broken) > FLAWS_NAMED else ""
        return f"is damaged: {'; '.join(map(str, broken[:FLAWS_NAMED]))}{more}"
    if not model.names:
        return "is an empty folder"
    has_weights = any(name.endswith(WEIGHTS) for name in model.names)
    if model.commit and not has_weights and not config_of(model).weights_at:
        return "has no weights in its snapshot"
    return None


def reason_not_to_load(model: Model, flaws: Sequence[Flaw]) -> str | None:
    """Also refuse a model that a sync has half written, since a mix of two versions has sound headers."""
    unfinished = "is half written by a sync that has not ended" if records.unfinished(model) else None
    return verdict(model, flaws) or unfinished


def _placed(model: Model, indexes: Mapping[str, Sequence[str]]) -> dict[str, Sequence[str]]:
    """Puts each index's shards where the loader looks for them.

    A compressed checkpoint keeps its shards in tensors/ and its source's index in metadata/. The folder
    that is served from it has a copy of that index, and no shards.
    """
    known, placed = {*model.names, *records.unfinished(model)}, dict[str, Sequence[str]]()
    for index, shards in indexes.items():
        moved = [f"tensors/{posixpath.basename(shard)}" for shard in shards]
        if known.intersection(shards):
            placed[index] = shards
        elif known.intersection(moved):
            placed[index] = moved
        elif posixpath.dirname(index) != "metadata" and not config_of(model).weights_at:
            placed[index] = shards
    return placed


def _expected(model: Model, indexes: Mapping[str, Sequence[str]]) -> Iterator[str]:
    present = set(model.names)
    with_weights = {posixpath.dirname(name) for name in present if name.endswith(WEIGHTS)}
    for index, shards in indexes.items():
        # Repositories hold their weights in several forms, and owners fetch one and every index.
        if present.intersection(shards) or not with_weights & {"", posixpath.dirname(index)}:
            yield from shards
    # A copy that was cut off has no index yet, since its name sorts after the shards'.
    yield from _numbered(present.difference(*indexes.values()))
    for first in {SPLIT.sub(r"\1-00001-of-\3.gguf", name) for name in present}:
        yield from splits_of(first)
    yield from records.unfinished(model)


def _numbered(names: set[str]) -> Iterator[str]:
    series = collections.defaultdict(list)
    for shard in filter(None, map(SHARD.fullmatch, names)):
        series[shard[1], len(shard[2]), shard[3], int(shard[4])].append(int(shard[2]))
    for (stem, width, ending, total), numbers in series.items():
        first = min(1, *numbers)
        yield from (f"{stem}{n:0{width}}{ending}" for n in range(first, first + min(total, MAX_FILES)))


def _read(file: Path) -> tuple[str, ...]:
    """Check one file's header. If it is an index, return the shards that it names."""
    status = file.stat()
    if stat.S_ISREG(status.st_mode):
        return _read_version(str(file), status.st_size, status.st_ino, status.st_ctime_ns)
    if file.name.endswith(WEIGHTS):
        raise ValueError("is not a regular file")
    return ()


# A launch looks three times.
@functools.lru_cache(maxsize=1024)
def _read_version(path: str, size: int, *_version: int) -> tuple[str, ...]:
    with open(path, "rb") as file:
        if path.endswith(".safetensors"):
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_RANDOM)  # or weights would be read ahead
            safetensors.check(file, size)
        elif path.endswith(".gguf"):
            split, named = gguf.check(file, size), SPLIT.fullmatch(path)
            if split and named and split != (int(named[2]), int(named[3])):
                raise ValueError(f"is split {split.number} of {split.of} under another name")
        elif INDEX.fullmatch(path):
            return tuple(filter(is_inside, safetensors.shards_in_index(file, size)))
    return ()
