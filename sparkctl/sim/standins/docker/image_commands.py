"""The docker commands that make, name and move images."""

import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ..hardware import Hardware
from .containers import every_container
from .images import DockerError, Images
from .options import Options, last


@contextmanager
def _changing(hardware: Hardware) -> Iterator[Images]:
    with hardware.edit():  # only for its lock
        yield Images(hardware.folder)


def tag(hardware: Hardware, options: Options, names: list[str]) -> None:
    with _changing(hardware) as images:
        images.tag(names[0], names[1])


def untag(hardware: Hardware, options: Options, names: list[str]) -> None:
    with _changing(hardware) as images:
        images.untag(
            names[0], [container.inspect()["Image"] for container in every_container(hardware.folder)]
        )


def prune(hardware: Hardware, options: Options, names: list[str]) -> None:
    with _changing(hardware) as images:
        images.prune()


def build(hardware: Hardware, options: Options, names: list[str]) -> None:
    """Runs nothing: the image only gains a layer, which stands for what is in the folder."""
    files = sorted(path for path in Path(names[0]).rglob("*") if path.is_file())
    base = Path(names[0], "Dockerfile").read_text().split()[1]
    with _changing(hardware) as images:
        images.build(base, last(options, "--tag"), repr([path.read_bytes() for path in files]))


def save(hardware: Hardware, options: Options, names: list[str]) -> None:
    """The archive is the image's description."""
    image, fault = Images(hardware.folder).save(names[0]), hardware.read()["faults"].get("partial-image")
    if fault and (fault["always"] or "--platform" not in options):
        image["lacks"] = image["RootFS"]["Layers"][0].removeprefix("sha256:")
    print(json.dumps(image))


def load(hardware: Hardware, options: Options, names: list[str]) -> None:
    try:
        image = json.load(sys.stdin)
    except ValueError:
        raise DockerError("unexpected EOF") from None
    if blob := image.get("lacks"):
        raise DockerError(
            f"open /var/lib/docker/tmp/docker-import-2972704420/blobs/sha256/{blob}: no such file or directory"
        )
    with _changing(hardware) as images:
        images.load(image)


def pull(hardware: Hardware, options: Options, names: list[str]) -> None:
    with _changing(hardware) as images:
        images.pull(names[0])
