"""Streams an image from `docker save` on one node into `docker load` on another."""

import contextlib
import os
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, cast

from sparkctl.node import containers, host
from sparkctl.node.weights import streams, tunnel
from sparkctl.node.weights.destination import room_at
from sparkctl.wire.weights import GetImage, MeasureImage, Room, Written

PULL_DEADLINE = 6 * 3600.0


def measure(request: MeasureImage) -> Room:
    def ask(*words: str) -> host.Output:
        return host.run(["docker", *words], timeout=containers.DEADLINE)

    if (root := ask("info", "--format", "{{.DockerRootDir}}")).code != 0:
        raise host.NodeError(f"cannot ask Docker: {root.complaint}")
    size = ask("image", "inspect", "--format", "{{.Size}}", request.name).out.strip()
    return room_at(Path(root.out.strip()), int(size) if size.isdecimal() else 0)


def save(name: str) -> Iterator[bytes]:
    with _docker("save", name) as (_, output):
        while chunk := output.read(streams.CHUNK):
            yield chunk


def get(request: GetImage) -> Written:
    if request.peer is None:
        output = host.run(["docker", "pull", "--quiet", request.name], timeout=PULL_DEADLINE)
        if output.code != 0:
            raise host.NodeError(output.complaint)
        return Written(0)
    received = 0
    with _docker("load", "--quiet") as (feed, _):
        for chunk in tunnel.download(request.peer, "image", request.name):
            feed.write(chunk)
            received += len(chunk)
            streams.tally(len(chunk))
    return Written(received)


@contextlib.contextmanager
def _docker(*words: str) -> Iterator[tuple[BinaryIO, BinaryIO]]:
    """Its input and output. It is ended if the stream breaks, so that half an archive is never loaded."""
    with tempfile.TemporaryFile() as errors:
        pipe, env = subprocess.PIPE, os.environ | {"PATH": host.search_path()}
        process = subprocess.Popen(["docker", *words], stdin=pipe, stdout=pipe, stderr=errors, env=env)
        try:
            with contextlib.suppress(BrokenPipeError):  # it gave up, and says why
                yield cast(BinaryIO, process.stdin), cast(BinaryIO, process.stdout)
        except BaseException:
            process.kill()
            raise
        finally:
            process.communicate()
        if process.returncode != 0:
            errors.seek(0)
            said = host.Output(process.returncode, "", errors.read().decode(errors="replace"))
            raise host.NodeError(f"`docker {words[0]}` failed: {said.complaint}")
