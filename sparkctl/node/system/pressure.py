"""Who holds ordinary memory, who else would act when it runs out, and what the kernel holds back."""

import re

from sparkctl.node import host
from sparkctl.wire.system import Consumer

MAX_CONSUMERS = 10
# Not systemd-oomd, which Ubuntu runs by default and which sparkctl's units tell to leave them alone.
OOM_KILLERS = ("earlyoom", "nohang", "oomd")
ORDER_OF_2_MIB = 9


def read_processes() -> tuple[tuple[Consumer, ...], tuple[str, ...]]:
    found = []
    for folder in host.host_path("/proc").glob("[0-9]*"):
        if folder.name.isdecimal() and (
            one := parse_status(int(folder.name), host.read(folder / "status") or "")
        ):
            found.append(one)
    found.sort(key=lambda one: -one.memory)
    return tuple(found[:MAX_CONSUMERS]), tuple(sorted({one.name for one in found} & set(OOM_KILLERS)))


def parse_status(pid: int, text: str) -> Consumer | None:
    name = re.match(r"Name:\s*(.*)", text)
    sizes = re.findall(r"^Rss(?:Anon|Shmem):\s*([0-9]{1,15}) kB", text, re.MULTILINE)
    return Consumer(pid, name[1], sum(map(int, sizes)) * 1024) if name and sizes else None


def min_free() -> int | None:
    kbytes = host.read(host.host_path("/proc/sys/vm/min_free_kbytes")) or ""
    return int(kbytes) * 1024 if kbytes.isdecimal() else None


def parse_buddyinfo(text: str) -> int | None:
    """Free blocks of 2 MiB or more with 4 KiB pages, which is what the driver asks for."""
    rows = re.findall(r"^Node \d+, zone +Normal((?: +[0-9]{1,15}){10,})\s*$", text, re.MULTILINE)
    return sum(int(count) for row in rows for count in row.split()[ORDER_OF_2_MIB:]) if rows else None
