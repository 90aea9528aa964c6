"""A stand-in in a container knows only its PID there, but nvidia-smi must show the one that the node sees."""

from contextlib import suppress
from pathlib import Path


def node_pid(holder_key, container_pid):
    """Find the process by the holder's file, which it keeps open."""
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):  # it ended meanwhile
            [line] = [line for line in (process / "status").read_text().splitlines() if line[:6] == "NSpid:"]
            _, *nested_pids = map(int, line.split()[1:])  # in the hub, the node and the container
            if nested_pids[1:] == [container_pid] and holds(process, holder_key):
                return nested_pids[0]
    return None


def holds(process, file_name):
    for descriptor in (process / "fd").iterdir():
        with suppress(FileNotFoundError):  # closed meanwhile
            if descriptor.readlink().name == file_name:
                return True
    return False


class ContainerPids:
    def __init__(self, hardware):
        self._hardware = hardware
        self._translated = {}

    def translate(self):
        if not self._pending(self._hardware.read()):
            return
        with self._hardware.edit() as state:
            for key, holder in self._pending(state):
                holder["pid"] = self._translated[key] = node_pid(key, holder["pid"]) or holder["pid"]

    def _pending(self, state):
        holders = state["holders"].items()
        return [(key, h) for key, h in holders if h["container"] and self._translated.get(key) != h["pid"]]
