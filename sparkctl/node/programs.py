"""Reads from a native program's file which processor it is for and which Python environment it is in."""

import contextlib
import os
import struct
from pathlib import Path

from sparkctl.wire.artifacts import Environment

ELF = b"\x7fELF"
# The ELF header's e_machine, by the names that uname uses.
MACHINES = {3: "i386", 21: "ppc64le", 22: "s390x", 40: "arm", 62: "x86_64", 183: "aarch64", 243: "riscv64"}
MACH_O = (b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe")
MAX_LINKS = 8


def first_bytes(program: Path) -> bytes:
    try:
        with program.open("rb") as file:
            return file.read(512)
    except OSError:
        return b""


def processor_of(start: bytes) -> str | None:
    """Gives None for a script, which runs on any."""
    if start.startswith(MACH_O):
        return "macOS"
    if not start.startswith(ELF) or len(start) < 20:
        return None
    (machine,) = struct.unpack_from(">H" if start[5] == 2 else "<H", start, 18)
    return MACHINES.get(machine, f"ELF machine {machine}")


def environment_of(program: Path, start: bytes) -> Environment | None:
    """Looks around the program, then along its links, as pipx and uv make them, then at its interpreter."""
    places = [program]
    with contextlib.suppress(OSError):
        while len(places) < MAX_LINKS:
            places.append(Path(os.path.realpath(places[-1].parent), os.readlink(places[-1])))
    if start.startswith(b"#!/"):
        places.append(Path(os.fsdecode(start[2:].split()[0])))
    for folder in (place.parent for place in places if place.parent.name == "bin"):
        for kind, mark in (("venv", "pyvenv.cfg"), ("conda", "conda-meta")):
            if os.path.exists(folder.parent / mark):
                return Environment(kind, os.path.normpath(folder.parent))
    return None
