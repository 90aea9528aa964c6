"""Whether there is room for logs, kept builds and compiled kernels. A full disk looks like a hang."""

from collections.abc import Iterator

from sparkctl.checks.survey import Result, Survey
from sparkctl.units import GIB, MIB, show_size

# One container's log may take 128 MiB, and a first start compiles kernels by the GiB.
LEAST_TO_START = 128 * MIB
COMFORTABLE = 5 * GIB


def check_disk(survey: Survey) -> Iterator[Result]:
    for node, _, system in survey.inspected():
        if not system.disks:
            yield Result(node, "unknown", "its free space could not be read")
        level = "fail" if any(node in group.nodes for group in survey.starting) else "warn"
        for disk in system.disks:
            room = f"{show_size(disk.free)} free for {disk.folder}"
            remedy = "see what takes it with `docker system df; du -xhd3 ~ | sort -h | tail` there"
            if disk.read_only:
                yield Result(
                    node,
                    level,
                    f"{disk.folder} is mounted read-only",
                    "see `kernel-log`, and run `sudo reboot` there",
                )
            elif disk.free < LEAST_TO_START:
                yield Result(node, level, f"{room}: a rank could not write its log", remedy)
            elif disk.free < COMFORTABLE:
                yield Result(node, "warn", f"{room}: a first start may fill it with compiled kernels", remedy)
            else:
                yield Result(node, "ok", room)
