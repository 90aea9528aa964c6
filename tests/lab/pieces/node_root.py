"""The root file system that all nodes share, each under an overlay of its own."""

import platform
from pathlib import Path

from tests.lab.pieces.cache import Piece

PACKAGES = (
    "busybox-static",
    "ca-certificates",
    "curl",
    "dbus",
    "dbus-user-session",
    "docker.io",
    "iproute2",
    "iputils-ping",
    "libpam-systemd",
    "netplan.io",
    "network-manager",
    "openssh-client",
    "openssh-server",
    "procps",
    "python3",
    "sudo",
    "systemd",
    "systemd-sysv",
    "tcsh",
)


def suite():
    """This machine's own release, so that its apt sources fit and what is compiled here runs in a node."""
    return platform.freedesktop_os_release().get("VERSION_CODENAME", "stable")


def apt_sources():
    folder = Path("/etc/apt/sources.list.d")
    files = [Path("/etc/apt/sources.list"), *sorted(folder.glob("*.list")), *sorted(folder.glob("*.sources"))]
    return [file for file in files if file.exists() and suite() in file.read_text()]


def build(workshop):
    workshop.run(
        *("unshare", "--mount"),  # an interrupted build leaves no mounts in the cache
        *("mmdebstrap", "--variant=apt", "--mode=root", "--dpkgopt=force-unsafe-io"),
        "--dpkgopt=path-exclude=/usr/share/doc/*",
        "--dpkgopt=path-exclude=/usr/share/locale/*",
        f"--include={','.join(PACKAGES)}",
        *(suite(), workshop.out, *apt_sources()),
    )


PIECE = Piece("node-root", (suite(), PACKAGES), build, ("mmdebstrap",))
