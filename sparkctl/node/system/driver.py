"""The driver as it lies on disk: its libraries, and its module for each kernel."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from sparkctl.node import host
from sparkctl.wire.memory import kho_is_on
from sparkctl.wire.system import Kernel

LIBRARY = "libcuda.so.1"
OWN_FOLDER = re.compile(r"(/usr)?/lib(64|/\w+-linux-gnu)?/?")


def own_library() -> str | None:
    return next(filter(None, map(_version, host.host_path("/usr/lib").glob(f"*-linux-gnu/{LIBRARY}"))), None)


def libraries_in(folders: Iterable[str]) -> dict[str, str]:
    return {folder: version for folder in folders if (version := _version(Path(folder, LIBRARY)))}


def _version(library: Path) -> str | None:
    named = re.fullmatch(r".*/libcuda\.so\.(\d{3,}(?:\.\d+)+)", os.path.realpath(library))
    return named[1] if named and os.path.exists(library) else None


def linker_folders() -> list[str]:
    """Those that come before the driver's own. The linker takes the first library that it finds."""
    folders: list[str] = []
    for file in sorted(host.host_path("/etc/ld.so.conf.d").glob("*.conf")):
        for folder in re.findall(r"^\s*(/[^\s#\0]+)", host.read(file) or "", re.MULTILINE):
            if OWN_FOLDER.fullmatch(folder):
                return folders
            folders.append(folder)
    return folders


def installed_kernels() -> tuple[Kernel, ...] | None:
    versions = [file.name.removeprefix("vmlinuz-") for file in host.host_path("/boot").glob("vmlinuz-[0-9]*")]
    versions.sort(
        key=lambda version: [int(number) for number in re.findall(r"[0-9]+", version)], reverse=True
    )
    return tuple(map(_kernel, versions)) or None


def _kernel(version: str) -> Kernel:
    config = host.read(host.host_path(f"/boot/config-{version}")) or ""
    kho = "CONFIG_KEXEC_HANDOVER_ENABLE_DEFAULT=y" in config
    # A `kho=` on today's command line is taken to stay, wherever it was set.
    lines = (line for file in _grub_settings() for line in (host.read(file) or "").splitlines())
    words = [host.read(host.host_path("/proc/cmdline")) or "", *(line.partition("#")[0] for line in lines)]
    return Kernel(version, _has_driver(version), kho, kho and kho_is_on(" ".join(words), True))


def _has_driver(version: str) -> bool | None:
    modules = host.read(host.host_path(f"/lib/modules/{version}/modules.dep"))
    return "/nvidia.ko" in modules if modules else None


def boots_newest() -> bool:
    """GRUB's first entry is the newest kernel, and the last file to set the default wins."""
    return (host.setting("GRUB_DEFAULT", _grub_settings()) or "0") == "0"


def _grub_settings() -> list[Path]:
    return [host.host_path("/etc/default/grub"), *sorted(host.host_path("/etc/default/grub.d").glob("*.cfg"))]
