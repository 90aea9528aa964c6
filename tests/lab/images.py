"""Real Docker images under the simulator's names: a layer with a shell and Python, and one with stand-ins."""

import hashlib
import io
import json
import platform
import re
import tarfile
from pathlib import Path

from sparkctl.sim.standins.docker.images import CONTENTS, NVIDIA_ENTRYPOINT, SHIPPED
from tests.lab import stand_ins, system
from tests.lab.commands import run
from tests.lab.pieces import node_root

STANDARD_LIBRARY = stand_ins.PYTHON.replace("/bin/", "/lib/")
ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}


def write_base_files(folder):
    root = node_root.PIECE.path
    modules = [f"/{path.relative_to(root)}" for path in root.glob(f".{STANDARD_LIBRARY}/lib-dynload/*.so")]
    needs = run(["chroot", root, "ldd", stand_ins.PYTHON, "/usr/bin/bash", *modules]).stdout
    libraries = set(re.findall(r"(/\S+) \(0x", needs))
    for name in ("bin", "lib", "lib64"):
        (folder / "usr" / name).mkdir(parents=True)
        (folder / name).symlink_to(f"usr/{name}")
    files = [stand_ins.PYTHON, STANDARD_LIBRARY, "/usr/bin/bash", "/usr/bin/busybox", *libraries]
    # Packed inside the node root, where absolute links lead to the right files.
    archive = 'chroot "$0" tar --create --dereference --hard-dereference "$@"'
    unpack = f"tar --extract --keep-directory-symlink --directory {folder}"
    run(["sh", "-c", f"{archive} | {unpack}", root, *files])
    for applet in run([folder / "usr/bin/busybox", "--list"]).stdout.split():
        if not (folder / "usr/bin" / applet).exists():
            (folder / "usr/bin" / applet).symlink_to("busybox")
    system.write(folder, "/etc/passwd", "root:x:0:0:root:/root:/bin/bash\n")
    system.write(folder, NVIDIA_ENTRYPOINT, '#!/bin/sh\nexec "$@"\n', 0o755)
    for name, mode in (("root", 0o700), ("tmp", 0o1777)):
        (folder / name).mkdir()
        (folder / name).chmod(mode)


def write_stand_ins(folder, kind):
    for path in map(Path, {*CONTENTS[kind], "/usr/bin/python3", "/usr/bin/nvidia-smi"}):
        stand_ins.write_programs(folder / path.parent.relative_to("/"), [path.name])


def search_path(kind):
    folders = ["/usr/local/bin", "/usr/bin", *(str(Path(path).parent) for path in CONTENTS[kind])]
    return ":".join(dict.fromkeys(folders))


def add_blob(archive, content, name=None):
    """Add a file to the archive, by default under its own digest, and return its name."""
    entry = tarfile.TarInfo(name or hashlib.sha256(content).hexdigest())
    entry.size = len(content)
    archive.addfile(entry, io.BytesIO(content))
    return entry.name


def add_layer(archive, folder):
    run(["tar", "--create", "--file", f"{folder}.tar", "--directory", folder, "."])
    return add_blob(archive, Path(f"{folder}.tar").read_bytes())


def write_archive(file, scratch):
    """Write all the images to one file, for `docker load`."""
    manifest = []
    with tarfile.open(file, "w") as archive:
        write_base_files(scratch / "base")
        base_layer = add_layer(archive, scratch / "base")
        for number, (tag, (kind, entrypoint, command)) in enumerate(SHIPPED.items()):
            folder = scratch / f"image-{number}"
            write_stand_ins(folder, kind)
            system.write(folder, "/etc/image-name", f"{tag}\n")  # no two images have the same layers
            layers = [base_layer, add_layer(archive, folder)]
            config = {
                "architecture": ARCHITECTURES[platform.machine()],
                "os": "linux",
                "config": {"Env": [f"PATH={search_path(kind)}"], "Entrypoint": entrypoint, "Cmd": command},
                "rootfs": {"type": "layers", "diff_ids": [f"sha256:{layer}" for layer in layers]},
            }
            config_name = add_blob(archive, json.dumps(config).encode())
            manifest.append({"Config": config_name, "RepoTags": [tag], "Layers": layers})
        add_blob(archive, json.dumps(manifest).encode(), "manifest.json")
