"""The images on a simulated Spark, and the programs in each."""

import json
from collections.abc import Collection
from pathlib import Path

from ..state import Json

NVIDIA_ENTRYPOINT = "/opt/nvidia/nvidia_entrypoint.sh"  # runs its arguments
# Kind of image -> the stand-ins in it, at their paths there. All are on its PATH too.
CONTENTS = {
    "vllm": ["/usr/local/bin/vllm", "/usr/local/bin/ray", "/usr/bin/python3"],
    "sglang": ["/usr/bin/python3"],
    "dsv41": ["/usr/bin/python3", "/opt/dsv41/boot.py"],
    "flare": ["/usr/local/bin/flare"],
    "llama": ["/app/llama-server", "/app/ggml-rpc-server"],
    "tensorrt": ["/usr/local/bin/mpirun"],
}
MODULES = {"vllm": ("vllm",), "sglang": ("sglang",), "dsv41": ("sglang",)}
# Tag -> kind, entrypoint, command.
SHIPPED = {
    "ghcr.io/jmni-labs/qwen38-spark-vllm:kk1007-csf": ("vllm", [NVIDIA_ENTRYPOINT], None),
    "ghcr.io/tonyd2wild/vllm-glm53-flash:sm121-v11-dflash2": ("vllm", ["vllm", "serve"], None),
    "dsv41-4x-spark:local": ("dsv41", ["/opt/dsv41/boot.py"], ["run"]),
    "lmsysorg/sglang:latest": ("sglang", [NVIDIA_ENTRYPOINT], ["/bin/sh"]),
    "pilcothink/flare_spark:pre-0.2": ("flare", [NVIDIA_ENTRYPOINT], ["/bin/sh"]),
    "ghcr.io/ggml-org/llama.cpp:server-cuda": ("llama", ["/app/llama-server"], None),
    "nvcr.io/nvidia/tensorrt-llm/release:1.3.0rc5": ("tensorrt", [NVIDIA_ENTRYPOINT], None),
}


class DockerError(Exception):
    def __init__(self, message: str, code: int = 1) -> None:
        super().__init__(message)
        self.code = code


class Images:
    def __init__(self, spark_folder: Path) -> None:
        self._spark_folder = spark_folder
        self._file = spark_folder / "docker/images.json"

    def provision(self) -> None:
        """Needs the Spark's own bin/, whose launchers the images share."""
        for kind, paths in CONTENTS.items():
            folder = self.bin_folder(kind)
            folder.mkdir(parents=True)
            names = {Path(path).name for path in paths} | {"python3", ".python3-modules", "nvidia-smi"}
            for name in names | {"sudo", "systemctl", "systemd-run", "loginctl"}:
                (folder / name).symlink_to(self._spark_folder / "bin" / name)
        self._save([_image(tag, *details) for tag, details in SHIPPED.items()])

    def bin_folder(self, kind: str) -> Path:
        return self._file.parent / "bin" / kind

    def all(self) -> list[Json]:
        return list(json.loads(self._file.read_bytes()))

    def find(self, name: str) -> Json:
        digits = name.removeprefix("sha256:")
        for image in self.all():
            by_id = len(digits) >= 12 and image["Id"].startswith(f"sha256:{digits}")
            if by_id or _full_tag(name) in image["RepoTags"] or name in image["RepoDigests"]:
                return image
        raise DockerError(f"Error response from daemon: No such image: {_full_tag(name)}")

    def tag(self, source: str, tag: str) -> None:
        self._point(tag, self.find(source))

    def untag(self, name: str, used: Collection[str] = ()) -> None:
        """An image goes with its last tag, unless it is among those that containers have `used`."""
        image = self.find(name)
        tags = [tag for tag in image["RepoTags"] if tag != _full_tag(name)]
        conflict = (
            f"Error response from daemon: conflict: unable to delete {image['Id'][7:19]} (must be forced)"
        )
        if tags == image["RepoTags"] and tags[1:]:
            raise DockerError(f"{conflict} - image is referenced in multiple repositories")
        stays = tags and tags != image["RepoTags"]
        if not stays and image["Id"] in used:
            raise DockerError(f"{conflict} - image is being used by a container")
        others = [other for other in self.all() if other["Id"] != image["Id"]]
        self._save([*others, image | {"RepoTags": tags}] if stays else others)

    def prune(self) -> None:
        self._save([image for image in self.all() if image["RepoTags"]])

    def retag(self, tag: str) -> None:
        """As a pull or a rebuild does: the old image stays, without the tag."""
        old = self.find(tag)
        layers = [*old["RootFS"]["Layers"][:-1], _digest(old["Id"] + "next")]
        changed = {"Id": _digest(old["Id"]), "RepoTags": [], "RepoDigests": []}
        self._point(tag, old | changed | {"RootFS": {"Type": "layers", "Layers": layers}})

    def build(self, base: str, tag: str, content: str) -> None:
        old = self.find(base)
        layers = [*old["RootFS"]["Layers"], _digest(content)]
        changed = {"Id": _digest(repr(layers)), "RepoTags": [], "RepoDigests": []}
        self._point(tag, old | changed | {"RootFS": {"Type": "layers", "Layers": layers}})

    def save(self, name: str) -> Json:
        """An archive keeps the tag that it was saved by, and no digest."""
        image = self.find(name)
        tags = [tag for tag in image["RepoTags"] if tag == _full_tag(name)]
        return image | {"RepoTags": tags, "RepoDigests": []}

    def load(self, image: Json) -> None:
        if all(other["Id"] != image["Id"] for other in self.all()):
            self._save([*self.all(), image | {"RepoTags": []}])
        for tag in image["RepoTags"]:
            self._point(tag, image)

    def pull(self, name: str) -> None:
        """The registry holds the shipped images, but for the one that is built locally."""
        for image in (_image(tag, *details) for tag, details in SHIPPED.items()):
            if image["RepoDigests"] and _full_tag(name) in (*image["RepoTags"], *image["RepoDigests"]):
                return self.load(image)
        raise DockerError(f"Error response from daemon: pull access denied for {name}")

    def _point(self, tag: str, target: Json) -> None:
        images = self.all()
        if all(image["Id"] != target["Id"] for image in images):
            images.append(target)
        for image in images:
            image["RepoTags"] = [other for other in image["RepoTags"] if other != _full_tag(tag)]
            if image["Id"] == target["Id"]:
                image["RepoTags"].append(_full_tag(tag))
        self._save(images)

    def _save(self, images: list[Json]) -> None:
        save_json(self._file, images)


def save_json(path: Path, value: object) -> None:
    aside = path.with_suffix(".new")
    aside.write_text(json.dumps(value))
    aside.replace(path)


def _full_tag(name: str) -> str:
    return name if ":" in name.rpartition("/")[2] else f"{name}:latest"


def _digest(text: str) -> str:
    import hashlib

    return "sha256:" + hashlib.sha256(text.encode()).hexdigest()


def _image(tag: str, kind: str, entrypoint: list[str], command: list[str] | None) -> Json:
    repository, _, version = tag.rpartition(":")
    return {
        "Id": _digest(tag),
        "RepoTags": [tag],
        "RepoDigests": [] if version == "local" else [f"{repository}@{_digest(tag + 'manifest')}"],
        "Architecture": "arm64",
        "Os": "linux",
        "Size": 4096,
        "RootFS": {"Type": "layers", "Layers": [_digest(f"{tag} layer {number}") for number in range(3)]},
        "Config": {
            "Env": ["PATH=/usr/local/bin:/usr/bin:/bin", "NVIDIA_REQUIRE_CUDA=cuda>=13.0"],
            "Entrypoint": entrypoint,
            "Cmd": command,
            "User": "",
            "WorkingDir": "",
            "Labels": {"simulated.kind": kind},
        },
    }
