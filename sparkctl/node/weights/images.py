"""Streams an image from `docker save` on one node into `docker load` on another."""

import contextlib
import json
import os
import re
import subprocess
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO, cast

from sparkctl.node import containers, fetched, host, memory
from sparkctl.node.system import docker
from sparkctl.node.weights import streams, tunnel
from sparkctl.node.weights.destination import room_at
from sparkctl.wire.weights import GetImage, MeasureImage, Peer, Room, Written

PULL_DEADLINE = 6 * 3600.0
SAVES_ONE_PLATFORM_FROM = 28
KEEP_FREE, WORTH_DROPPING = 8 * 2**30, 2**30


def _ask(*words: str) -> host.Output:
    return host.run(["docker", *words], timeout=containers.DEADLINE)


def measure(request: MeasureImage) -> Room:
    if (info := _ask("info", "--format", "{{json .}}")).code != 0:
        raise host.NodeError(f"cannot ask Docker: {info.complaint}")
    size = _ask("image", "inspect", "--format", "{{.Size}}", request.name).out.strip()
    folder, factor = store_of(json.loads(info.out))
    return room_at(folder, factor * int(size) if size.isdecimal() else 0)


def store_of(info: dict[str, Any]) -> tuple[Path, int]:
    """Return the folder of Docker's layers, and about how many times its stated size an image takes there."""
    if ["driver-type", "io.containerd.snapshotter.v1"] not in (info.get("DriverStatus") or ()):
        return Path(info["DockerRootDir"]), 1
    # containerd keeps them in a folder of its own, and states the compressed size.
    settings = (host.read(host.host_path("/etc/containerd/config.toml")) or "").partition("\n[")[0]
    named = re.search(r"""^root\s*=\s*["'](/[^"']*)""", settings, re.MULTILINE)
    return host.host_path(named[1] if named else "/var/lib/containerd"), 2


def _one_platform(name: str) -> list[str]:
    """Return the flag that saves one platform, or containerd's store may name layers that were never pulled."""
    major = (docker.read().version or "").partition(".")[0]
    if not major.isdecimal() or int(major) < SAVES_ONE_PLATFORM_FROM:
        return []
    platform = _ask("image", "inspect", "--format", "{{.Os}}/{{.Architecture}}", name)
    return ["--platform", platform.out.strip()] if platform.code == 0 else []


def save(name: str) -> Iterator[bytes]:
    with _keeping_memory_free(), _docker("save", *_one_platform(name), name) as (_, output):
        while chunk := output.read(streams.CHUNK):
            yield chunk


def get(request: GetImage) -> Written:
    was_there = containers.find_image(request.name).error != "is missing"
    with _keeping_memory_free():
        written = _load(request.name, request.peer) if request.peer else _pull(request.name)
    if not was_there:
        with contextlib.suppress(OSError):  # without a record it counts as the owner's
            fetched.record("image", request.name, request.name, containers.find_image(request.name).location)
    return written


def _pull(name: str) -> Written:
    output = host.run(["docker", "pull", "--quiet", name], timeout=PULL_DEADLINE)
    if output.code != 0:
        raise host.NodeError(output.complaint)
    return Written(0)


def _load(name: str, peer: Peer) -> Written:
    received = 0
    with _docker("load", "--quiet") as (feed, _):
        for chunk in tunnel.download(peer, "image", name):
            feed.write(chunk)
            received += len(chunk)
            streams.tally(len(chunk))
            if received % streams.WINDOW < len(chunk):
                streams.wait_for_memory()
    return Written(received)


@contextlib.contextmanager
def _keeping_memory_free() -> Iterator[None]:
    """Drop the page cache whenever Docker's files begin to crowd the GPU out. They are root's, so it takes sudo."""
    done = threading.Event()

    def watch() -> None:
        before = memory.read_memory()
        while not done.wait(streams.LOOK_EVERY) and before and (now := memory.read_memory()):
            if now.free < KEEP_FREE and now.cached - before.cached > WORTH_DROPPING:
                if memory.drop_caches(()).method == "none":
                    return
                before = memory.read_memory()
            elif now.cached < before.cached:
                before = now

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    finally:
        done.set()


@contextlib.contextmanager
def _docker(*words: str) -> Iterator[tuple[BinaryIO, BinaryIO]]:
    """Run docker, and yield its input and output. It is killed on an error, so half an archive never loads."""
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
