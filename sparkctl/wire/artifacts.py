"""What a workload needs on a node, and what was found there."""

import shlex
from dataclasses import dataclass, field
from typing import Any

WEIGHTS = (".safetensors", ".gguf", ".bin", ".pt", ".pth", ".ckpt", ".onnx", ".nemo", ".npz")


@dataclass(frozen=True)
class Flaw:
    """What is wrong with one of a model's files. `state` is `missing`, `damaged` or `unreadable`."""

    file: str
    state: str
    detail: str

    def __str__(self) -> str:
        return f"{self.file} {self.detail}"


@dataclass(frozen=True)
class Denied:
    """A path that the node's user may not use, as a container that ran as root leaves them."""

    path: str
    owner: str
    tree: str
    """The folder to give back to the user."""

    def __str__(self) -> str:
        return f"{self.path} belongs to {self.owner}"

    def remedy(self, user: str) -> str:
        tree = shlex.quote(self.tree)
        if self.owner == user:
            return f"there, `chmod -R u+rwX {tree}`"
        return f"there, `sudo chown -R {shlex.quote(user)}: {tree}`"


@dataclass(frozen=True)
class ModelConfig:
    """What a model's `config.json` says of its language model."""

    heads: int | None = None
    kv_heads: int | None = None
    layers: int | None = None
    weights_at: str | None = None
    """The second folder that holds its weights, by the path that the engine will open."""
    problem: str | None = None
    shape: dict[str, Any] = field(default_factory=dict, compare=False)
    """The language model's own settings, which say what its KV cache costs. A GGUF's go by the same keys."""
    weights: dict[str, int] = field(default_factory=dict, compare=False)
    """The bytes that an engine loads, by the folder or the first GGUF file that it may be given."""


@dataclass(frozen=True)
class Environment:
    """A Python environment. `kind` is `venv` or `conda`."""

    kind: str
    prefix: str


@dataclass(frozen=True)
class Artifact:
    """A program, an image, a model or a path, as found on the node."""

    location: str | None = None
    """The resolved path, or this node's own ID for an image."""
    content: str | None = None
    """What makes it this build: a hash or a revision."""
    size: int = 0
    files: tuple[str, ...] = ()
    """A model's weight files."""
    folders: tuple[str, ...] = ()
    """What a container must mount to read a model."""
    kept: bool = False
    """`location` is the node's kept copy, because the program itself has changed or gone."""
    error: str | None = None
    env: tuple[str, ...] = ()
    """An image's own variables, as NAME=VALUE."""
    tags: tuple[str, ...] = ()
    flaws: tuple[Flaw, ...] = ()
    denied: Denied | None = None
    entrypoint: tuple[str, ...] = ()
    processor: str | None = None
    """What an image is built for, in Docker's words, or a compiled program, in uname's."""
    environment: Environment | None = None
    config: ModelConfig = ModelConfig()
    second: "Artifact | None" = None
    """The folder at `config.weights_at`. Its files, size and folders count here too, but not in `content`."""
    also_at: dict[str, str] = field(default_factory=dict)
    """Further places in a container that a model's links lead to, each with its folder on the node."""

    @property
    def variables(self) -> dict[str, str]:
        return dict(line.partition("=")[::2] for line in self.env)


@dataclass(frozen=True)
class ArtifactQuery:
    """An artifact to look for. `within` is the PATH for a program and the cache folder for a hub model."""

    kind: str
    name: str
    within: str = ""
    neighbours: str = ""
    """The folder that is hashed and kept with a program."""
    pinned: str = ""
    """The content that a program must have, which a kept copy may supply."""
    mounts: tuple[str, ...] = ()
    """The owner's mounts as SOURCE:TARGET, through which a path in a model's own files is read."""

    @property
    def key(self) -> str:
        return ":".join([self.kind, self.name, self.within, self.neighbours, self.pinned, *self.mounts])

    def on_node(self, path: str) -> str:
        """Gives the source of a path that the rank opens, which for a volume does not start with a slash."""
        pairs = (mount.rstrip("/").rpartition(":")[::2] for mount in self.mounts)
        for source, target in sorted(pairs, key=lambda pair: -len(pair[1])):
            if f"{path}/".startswith(f"{target}/"):
                return source + path[len(target) :]
        return path


def private_tag(content: str) -> str:
    """The name under which an image is kept for a rollback."""
    return f"sparkctl-kept:{content[:32]}"
