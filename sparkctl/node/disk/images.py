"""Docker's images, with the layers that they share, and its containers."""

import contextlib
import datetime
import itertools
import json
import shutil
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from sparkctl.node import containers, host
from sparkctl.node.disk.items import Item, Part
from sparkctl.node.weights.images import store_of
from sparkctl.wire.artifacts import private_tag
from sparkctl.wire.disk import IMAGE

T = TypeVar("T")
Json = dict[str, Any]
PRIVATE = private_tag("")
REMOVAL_DEADLINE = 300.0
AT_ONCE = 8


def is_installed() -> bool:
    return shutil.which("docker", path=host.search_path()) is not None


def _docker(*words: str) -> str:
    output = host.run(["docker", *words], timeout=containers.DEADLINE)
    if output.code != 0:
        raise host.NodeError(output.complaint)
    return output.out


def _inspect_all(kind: str, listing: str) -> list[Json]:
    ids = list(dict.fromkeys(listing.split()))
    if not ids:
        return []
    output = host.run(["docker", "inspect", "--type", kind, *ids], timeout=containers.DEADLINE)
    # One may have been removed since it was listed, and the others are printed all the same.
    if output.code != 0 and not (
        output.err and all("no such" in one.lower() for one in output.err.splitlines())
    ):
        raise host.NodeError(output.complaint)
    return list(json.loads(output.out))


def all_containers() -> list[Json]:
    return _inspect_all("container", _docker("ps", "--all", "--quiet", "--no-trunc"))


def full_name(name: str) -> str:
    """Write an image's name as Docker lists it."""
    name = name.removeprefix("docker.io/").removeprefix("library/")
    repository, at, digest = name.partition("@")
    has_tag = ":" in repository.rpartition("/")[2]
    if at:
        return f"{repository.rpartition(':')[0] if has_tag else repository}@{digest}"
    return name if has_tag else f"{name}:latest"


def find() -> list[Item]:
    with ThreadPoolExecutor(AT_ONCE) as pool:
        info = pool.submit(_docker, "info", "--format", "{{json .}}")
        found = _inspect_all("image", _docker("images", "--quiet"))
        factor = store_of(json.loads(info.result()))[1]
        chains = [tuple(image["RootFS"].get("Layers") or [image["Id"]]) for image in found]
        sizes = [factor * int(image.get("Size") or 0) for image in found]
        forked = {number for pair in forks(chains).values() for number in pair}
        histories = dict(zip(forked, pool.map(_history, (found[n]["Id"] for n in forked)), strict=True))
    return [_item(image, parts) for image, parts in zip(found, split(chains, sizes, histories), strict=True)]


def _item(image: Json, parts: dict[str, Part]) -> Item:
    tags, digests, digits = image.get("RepoTags") or [], image.get("RepoDigests") or [], image["Id"][7:]
    names = [*sorted(tags, key=lambda tag: (tag.startswith(PRIVATE), tag)), *digests, digits[:12]]
    keys = [*names, image["Id"], digits]
    item = Item(IMAGE, names[0], aliases=keys, keys=keys, parts=parts, tags=tags, image_id=image["Id"])
    item.is_ours = bool(tags) and all(tag.startswith(PRIVATE) for tag in tags)
    item.note_use(moment_of((image.get("Metadata") or {}).get("LastTagTime")))
    return item


def moment_of(text: str | None) -> float:
    """Read one of Docker's times. It writes the year 1 for never."""
    with contextlib.suppress(ValueError, OverflowError):
        return max(0.0, datetime.datetime.fromisoformat(text or "").timestamp())
    return 0.0


def _history(image_id: str) -> list[tuple[str, int]]:
    """List the steps that wrote an image's files, oldest first, each with its time and its bytes."""
    with contextlib.suppress(host.NodeError, ValueError):
        lines = _docker("history", "--human=false", "--format", "{{.CreatedAt}} {{.Size}}", image_id)
        steps = (line.rpartition(" ") for line in reversed(lines.splitlines()))
        return [(when, int(size)) for when, _, size in steps if int(size)]
    return []


def _common_start(one: Sequence[T], other: Sequence[T]) -> tuple[T, ...]:
    pairs = itertools.takewhile(lambda pair: pair[0] == pair[1], zip(one, other, strict=False))
    return tuple(same for same, _ in pairs)


def forks(chains: Sequence[tuple[str, ...]]) -> dict[tuple[str, ...], tuple[int, int]]:
    """Find the first layers that images have in common and that are no image themselves, with two such images."""
    found = {}
    for number, chain in enumerate(chains):
        for other in range(number):
            common = _common_start(chain, chains[other])
            if common and common not in chains:
                found[common] = (number, other)
    return found


def split(
    chains: Sequence[tuple[str, ...]], sizes: Sequence[int], histories: dict[int, list[tuple[str, int]]]
) -> list[dict[str, Part]]:
    """Cut each image into runs of layers, so that a run which several have is the same part in all.

    Docker states no layer's size. That of a common base is its own if it is an image, and else what the steps wrote
    that both histories begin with.
    """
    up_to = dict(zip(chains, sizes, strict=True))
    for common, (one, other) in forks(chains).items():
        steps = histories.get(one, [])
        same = _common_start(steps, histories.get(other, []))[: len(common)]
        written = sum(size for _, size in steps)
        up_to[common] = sizes[one] * sum(size for _, size in same) // written if written else 0
    found = []
    for chain in chains:
        parts, before = {}, 0
        for start in (chain[:length] for length in range(1, len(chain) + 1) if chain[:length] in up_to):
            parts[" ".join(start)] = Part(start, max(0, up_to[start] - before))
            before = max(before, up_to[start])
        found.append(parts)
    return found


def remove(item: Item) -> None:
    """Remove an image by its names, and never by force, so that Docker itself refuses one that a container has."""
    assert item.image_id
    for name in (*item.tags, item.image_id):
        # A pull or a build may have given the name to another image by now.
        if containers.find_image(name).location == item.image_id:
            output = host.run(["docker", "rmi", name], timeout=REMOVAL_DEADLINE)
            if output.code != 0 and "no such" not in output.err.lower():
                _name_again(item)
                raise host.NodeError(f"Docker refused: {output.complaint}")


def _name_again(item: Item) -> None:
    for tag in item.tags:
        if containers.find_image(tag).location is None:
            host.run(["docker", "tag", item.image_id or "", tag], timeout=containers.DEADLINE)
