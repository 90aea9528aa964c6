"""One thing that takes room, and how its files are measured. No link is ever followed into its size."""

import contextlib
import functools
import getpass
import hashlib
import os
import re
import stat
import time
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from sparkctl.node import host
from sparkctl.node.weights import access
from sparkctl.wire.artifacts import WEIGHTS
from sparkctl.wire.disk import LOG

# What is about to be deleted is first given this before its name, so that nothing ever finds half of it.
ASIDE = ".sparkctl-removing-"
MAX_FILES = 200_000
MAX_LINKS = 40
NETWORK_FILE_SYSTEMS = re.compile(
    r"nfs.*|cifs|smb.*|ceph|lustre|9p|beegfs|gpfs|fuse\.(sshfs|glusterfs|rclone)"
)


class Part(NamedTuple):
    """A file or some layers, which several items may share."""

    key: Hashable
    size: int
    names: int = 1
    """How many hard links it has."""


@dataclass(eq=False)
class Item:
    kind: str
    name: str
    paths: list[str] = field(default_factory=list)
    """What it alone owns. The first is the one that makes it usable."""
    is_ours: bool = False
    aliases: list[str] = field(default_factory=list)
    keys: list[str] = field(default_factory=list)
    """The names and hashes by which `Use.builds` may refer to it."""
    parts: dict[str, Part] = field(default_factory=dict)
    """By path."""
    entries: dict[str, os.stat_result] = field(default_factory=dict)
    """Every file, link and folder in it, by path."""
    links: set[str] = field(default_factory=set)
    """Every place that its symbolic links pass through or end at."""
    blobs: set[str] = field(default_factory=set)
    """Its files in a Hugging Face cache, which other revisions and models may share."""
    repository: str | None = None
    """The cache's `models--ORG--NAME` that it is a revision of."""
    revisions: list[str] = field(default_factory=list)
    """Its commit, and the refs that lead to it."""
    tags: list[str] = field(default_factory=list)
    image_id: str | None = None
    changed: float = 0.0
    used: float = 0.0
    needed_by: list[str] = field(default_factory=list)
    obstacle: str | None = None

    @property
    def id(self) -> str:
        size = sum(part.size for part in self.parts.values()) if self.paths else 0
        identity = (self.kind, self.paths[:1], self.image_id, sorted(self.tags), size, self.changed)
        return hashlib.sha256(ascii(identity).encode()).hexdigest()[:16]

    @property
    def is_aside(self) -> bool:
        return any(f"/{ASIDE}" in path for path in self.paths[:1])

    def note_use(self, moment: float) -> None:
        self.used = max(self.used, min(moment, time.time()))


def short(path: str) -> str:
    """Write a path as an owner would, with `~` for the home."""
    home = os.path.realpath(Path.home())
    return "~" + path[len(home) :] if is_within(path, home) and home != "/" else path


def is_within(path: str, folder: str) -> bool:
    return f"{path}/".startswith(f"{folder.rstrip('/')}/")


def names_in(folder: str) -> list[str]:
    try:
        return sorted(os.listdir(folder))
    except (OSError, ValueError):
        return []


def is_real_folder(path: str) -> bool:
    return os.path.isdir(path) and not os.path.islink(path)


def and_above(path: str) -> Iterator[str]:
    while path:
        yield path
        path = path.rpartition("/")[0]


class FileSystem:
    """One look at the node's files. It asks about each path once, since thousands of links share their folders."""

    def __init__(self) -> None:
        self._resolved: dict[str, tuple[str, tuple[str, ...]]] = {"": ("", ())}
        self._statuses: dict[str, os.stat_result | None] = {}

    def real(self, path: str) -> str:
        return self._resolve(path, 0)[0] or "/"

    def place(self, path: str) -> str:
        """Resolve every link in a path but its last part, which may be a link itself."""
        folder, name = os.path.split(os.path.normpath(path))
        return os.path.join(self.real(folder), name)

    def trail(self, path: str) -> tuple[str, ...]:
        """List each link that a path passes through, and where it ends. It needs all of them."""
        real, links = self._resolve(path, 0)
        return (*links, real)

    def _resolve(self, path: str, hops: int) -> tuple[str, tuple[str, ...]]:
        if known := self._resolved.get(path):
            return known
        folder, _, name = path.rpartition("/")
        real, links = self._resolve(folder, hops)
        if name == "..":
            real = real.rpartition("/")[0]
        elif name not in ("", "."):
            real = f"{real}/{name}"
            status = self.status(real)
            if status and stat.S_ISLNK(status.st_mode) and hops < MAX_LINKS:
                with contextlib.suppress(OSError, RecursionError):
                    target = os.readlink(real)
                    start = "" if target.startswith("/") else real.removesuffix(name)
                    end, further = self._resolve(start + target, hops + 1)
                    real, links = end, tuple(dict.fromkeys((*links, real, *further)))
        self._resolved[path] = real, links
        return real, links

    def status(self, path: str) -> os.stat_result | None:
        if path not in self._statuses:
            try:
                self._statuses[path] = os.lstat(path)
            except (OSError, ValueError):
                self._statuses[path] = None
        return self._statuses[path]

    @functools.cached_property
    def _mounts(self) -> dict[str, str]:
        """The kind of file system at each mount point."""
        rows = (line.split() for line in (host.read("/proc/self/mounts") or "").splitlines())
        octal = re.compile(r"\\([0-7]{3})")
        return {octal.sub(lambda code: chr(int(code[1], 8)), row[1]): row[2] for row in rows if row[2:]}

    def measure(self, item: Item) -> Item:
        """Fill in an item's files, links and times, and note what would keep it from being removed whole."""
        for path in item.paths:
            self._walk(item, path)
        root = item.paths[0]
        point = next((folder for folder in and_above(root) if folder in self._mounts), "/")
        if NETWORK_FILE_SYSTEMS.fullmatch(self._mounts.get(point, "")):
            item.obstacle = f"it is on a network file system ({point}), which other machines may use"
        elif mounted := next((point for point in self._mounts if is_within(point, root)), None):
            item.obstacle = f"a file system is mounted at {mounted}"
        self.require_writable(item, os.path.dirname(root))
        return item

    def require_writable(self, item: Item, folder: str) -> None:
        if item.obstacle or os.access(folder, os.R_OK | os.W_OK | os.X_OK) or not os.path.exists(folder):
            return
        if os.statvfs(folder).f_flag & os.ST_RDONLY:
            item.obstacle = f"{folder} is mounted read-only"
        else:
            denied = access.blame(Path(folder), Path(item.repository or item.paths[0]))
            remedy = denied.remedy(getpass.getuser()).removeprefix("there, ")
            item.obstacle = f"{denied}; on the node, run {remedy}"

    def add_file(self, item: Item, path: str) -> os.stat_result | None:
        if (status := self.status(path)) is None:
            return None
        item.entries[path] = status
        if stat.S_ISLNK(status.st_mode):
            item.links.update(self.trail(path))
        elif stat.S_ISREG(status.st_mode):
            # A log's middle is punched out, and its length stays.
            size = min(status.st_size, status.st_blocks * 512) if item.kind == LOG else status.st_size
            item.parts[path] = Part((status.st_dev, status.st_ino), size, status.st_nlink)
            if status.st_mtime > item.changed:
                item.changed = status.st_mtime
            # Small files are read by whatever lists the models, this included.
            is_read = status.st_atime > status.st_mtime and (size > 2**20 or path.endswith(WEIGHTS))
            if (used := status.st_atime if is_read else status.st_mtime) > item.used:
                item.note_use(used)
        return status

    def _walk(self, item: Item, root: str) -> None:
        waiting, seen = [root], 0
        while waiting:
            status = self.add_file(item, path := waiting.pop())
            if status and stat.S_ISDIR(status.st_mode):
                self.require_writable(item, path)
                waiting += [f"{path}/{name}" for name in names_in(path)]
            if (seen := seen + 1) > MAX_FILES:
                item.obstacle = f"it has over {MAX_FILES:,} files, and only those were counted"
                return
