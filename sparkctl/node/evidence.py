"""What a person would look at on a node after an incident, as it reads there."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from sparkctl.node import gpu, host
from sparkctl.node.system import kernel_log
from sparkctl.wire.requests import Evidence

FILES = {
    "meminfo": "/proc/meminfo",
    "buddyinfo": "/proc/buddyinfo",
    "pressure": "/proc/pressure/memory",
    "driver": "/proc/driver/nvidia/version",
    "os-release": "/etc/os-release",
    "dgx-release": "/etc/dgx-release",
}
TOOLS: dict[str, Callable[[], str]] = {
    # Not this boot alone: after a freeze, it is the end of the one before that matters.
    "kernel.log": lambda: kernel_log.fetch("_TRANSPORT=kernel", deadline=10),
    "nvidia-smi.txt": gpu.report,
}


def gather(_: object) -> Evidence:
    with ThreadPoolExecutor() as pool:
        printed = dict(zip(TOOLS, pool.map(_or_why_not, TOOLS.values()), strict=True))
    read = {f"{name}.txt": text for name, path in FILES.items() if (text := host.read(host.host_path(path)))}
    return Evidence(read | printed)


def _or_why_not(tool: Callable[[], str]) -> str:
    try:
        return tool()
    except host.NodeError as error:
        return f"could not be read: {error}"
