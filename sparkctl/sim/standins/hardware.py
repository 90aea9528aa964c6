"""One simulated Spark's hardware, kept in a folder that every stand-in on that Spark shares.

    state.json      cabling, faults, memory and who holds it (see state.py)
    record.jsonl    what happened here, append-only
    holders/        a file for each stand-in engine, which holds a flock on it while it lives
    ip.json         what `ip -j addr` prints
    root/           proc/, sys/ and etc/, rewritten in place from the state, so safe to bind-mount

To give a machine these stand-ins:

    hardware = Hardware.create(folder, "spark-a", "10.77.0.1", {"rocep1s0f0": "10.78.0.1"})
    programs.install(bin_folder, folder, programs.ENGINES + ["nvidia-smi"])
    models.provision(home)
    while True:
        hardware.tick()
        time.sleep(0.05)

The last loop is also `python3 -m sparkctl.sim.standins.hardware FOLDER`. Break things with
`faults.inject(hardware, "gid", index=5)` and `faults.fix(hardware)`. Every subnet is a /24.
"""

import json
import os
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from . import locks, system_files, trees
from .state import CACHE_AT_BOOT, MIN_FREE_AT_BOOT, Holder, Json, State, cached_memory, pools_memory, ports

FAR_FUTURE = 1e18
CURED_BY_A_BOOT = (
    *("memory", "clock-cap", "gpu-busy", "nvml-mismatch", "nvidia-smi-hang", "freeze"),
    *("xid", "kernel-log", "slow-link", "upgrade", "shutting-down"),
)


class Hardware:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.root = folder / "root"
        self.editing = False  # a signal handler must not wait for a lock that its own thread holds

    @classmethod
    def create(
        cls,
        folder: Path,
        name: str,
        address: str,
        cabling: Mapping[str, str | None],
        *,
        neighbours: Sequence[Path] = (),
        any_user: bool = False,
    ) -> "Hardware":
        """`cabling` maps each HCA that has a cable to its IPv4 address, or to None for no address.

        `neighbours` are the other Sparks' folders, which only the `ping` stand-in reads.
        `any_user` lets stand-ins run as several users, as they do in real containers.
        """
        hardware = cls(folder)
        (folder / "holders").mkdir(parents=True)
        for file in ("state.lock", "record.jsonl"):
            (folder / file).touch()
        trees.create_tree(hardware.root)
        state = State(
            name=name,
            address=address,
            cabling=dict(cabling),
            neighbours=[str(neighbour) for neighbour in neighbours],
            mark=int.from_bytes(os.urandom(6)) + 2**48,
            boot_id=new_boot_id(),
            booted=time.time(),
            faults={},
            holders={},
            late_memory=[],
            min_free=MIN_FREE_AT_BOOT,
            cached=CACHE_AT_BOOT,
            cache_full=False,
            resident_files=[],
        )
        hardware._save(state, None)
        if any_user:
            for path in (folder, *folder.rglob("*")):
                # As on a real host, only the owner (root) may write under /proc/sys/vm.
                if not path.is_symlink() and path.parent.name != "vm":
                    path.chmod(0o777 if path.is_dir() else 0o666)
        return hardware

    def read(self) -> State:
        state: State = json.loads((self.folder / "state.json").read_bytes())
        return state

    @contextmanager
    def edit(self) -> Iterator[State]:
        """Changes the state under a lock, and brings the fake trees into line."""
        self.editing = True
        lock = locks.hold(self.folder / "state.lock")
        try:
            before, state = self.read(), self.read()
            yield state
            if state != before:
                self._save(state, before)
        finally:
            os.close(lock)
            self.editing = False

    def _save(self, state: State, before: State | None) -> None:
        trees.write_meminfo(self.root, state)
        if before is None or _shown_in_files(before) != _shown_in_files(state):
            system_files.write(self.root, state)
            trees.write_interfaces(self.folder / "ip.json", state)
            for port in ports(state):
                if before is None or port not in ports(before):
                    trees.write_port(self.root, port)
        aside = self.folder / "state.new"
        aside.unlink(missing_ok=True)
        aside.write_text(json.dumps(state))
        aside.chmod(0o644)
        aside.replace(self.folder / "state.json")

    def note(self, kind: str, **details: object) -> None:
        line = json.dumps({"time": time.time(), "kind": kind, **details}) + "\n"
        with (self.folder / "record.jsonl").open("ab", buffering=0) as file:
            file.write(line.encode())

    def record(self, kind: str | None = None) -> list[Json]:
        whole_lines = (self.folder / "record.jsonl").read_text().split("\n")[:-1]
        return [entry for entry in map(json.loads, whole_lines) if kind in (None, entry["kind"])]

    def add_holder(self, holder: Holder) -> tuple[str, int]:
        """Returns the holder's key and the descriptor that keeps it alive.

        An exit code written to that descriptor goes into the record.
        """
        key = os.urandom(8).hex()
        lock = locks.hold(self.folder / "holders" / key)
        with self.edit() as state:
            state["holders"][key] = holder
        return key, lock

    def running(self) -> list[Holder]:
        self.tick()
        return list(self.read()["holders"].values())

    def tick(self) -> bool:
        """Does what the kernel would have done by now. Returns whether to look again soon."""
        state = self.read()
        if self._is_due(state):
            with self.edit() as state:
                self._free_memory(state)
                self._obey_vm_files(state)
        return bool(state["holders"] or state["late_memory"] or state["cache_full"])

    def reboot(self, *, clean: bool = False) -> None:
        """The hardware's part of a reboot. The caller ends the processes first."""
        self.tick()
        self.note("boot", clean=clean)
        with self.edit() as state:
            state["boot_id"], state["booted"] = new_boot_id(), time.time()
            state["late_memory"], state["pooled"] = [], 0
            empty_cache(state)
            state["cached"] = CACHE_AT_BOOT
            trees.reset_min_free(self.root)
            state["min_free"] = MIN_FREE_AT_BOOT
            for fault in CURED_BY_A_BOOT:
                state["faults"].pop(fault, None)

    def _is_due(self, state: State) -> bool:
        return bool(
            self._dead_holders(state)
            or any(when <= time.time() for when, _ in state["late_memory"])
            or any(self._vm_file(name).stat().st_size for name in ("drop_caches", "compact_memory"))
            or self._min_free(state) != state["min_free"]
            or _weights_were_evicted(state)
        )

    def _vm_file(self, name: str) -> Path:
        return self.root / "proc/sys/vm" / name

    def _min_free(self, state: State) -> int:
        text = self._vm_file("min_free_kbytes").read_text().strip()
        return int(text) * 1024 if text.isdecimal() else state["min_free"]

    def _dead_holders(self, state: State) -> list[str]:
        return [key for key in state["holders"] if not locks.is_held(self.folder / "holders" / key)]

    def _free_memory(self, state: State) -> None:
        now = time.time()
        state["late_memory"] = [late for late in state["late_memory"] if late[0] > now]
        for key in self._dead_holders(state):
            holder = state["holders"].pop(key)
            path = self.folder / "holders" / key
            code = path.read_text() if path.exists() else ""
            path.unlink(missing_ok=True)
            if not holder["orphan"]:
                who = {"engine": holder["engine"], "rank": holder["rank"], "pid": holder["pid"]}
                self.note("exit", **who, code=int(code) if code else None)
            if pools_memory(state):
                state["pooled"] = state.get("pooled", 0) + holder["memory"]
            elif holder["memory"] and (late := state["faults"].get("late-memory")):
                state["late_memory"].append(
                    (FAR_FUTURE if late["hold"] else now + late["seconds"], holder["memory"])
                )

    def _obey_vm_files(self, state: State) -> None:
        if value := self._take_value("drop_caches"):
            self.note("drop_caches", value=value, freed=cached_memory(state))
            if value in ("1", "3"):
                empty_cache(state)
            if value in ("2", "3"):  # the pools have a shrinker
                state["pooled"] = 0
        if (min_free := self._min_free(state)) != state["min_free"]:
            self.note("min_free", kbytes=min_free // 1024)
            state["min_free"] = min_free
        if self._take_value("compact_memory"):
            self.note("compact")
        if _weights_were_evicted(state):
            self.note("evict", freed=cached_memory(state))
            empty_cache(state)

    def _take_value(self, name: str) -> str:
        path = self._vm_file(name)
        if not path.stat().st_size or not os.access(path, os.W_OK):
            return ""  # a stand-in that is not root leaves it to the loop that is
        value = path.read_text().strip()
        os.truncate(path, 0)
        return value


def _shown_in_files(state: State) -> object:
    return state["faults"], state["boot_id"], state["cabling"], state.get("mtus")


def new_boot_id() -> str:
    digits = os.urandom(16).hex()
    return "-".join((digits[:8], digits[8:12], digits[12:16], digits[16:20], digits[20:]))


def fill_cache(state: State, weight_files: Sequence[str]) -> None:
    from .residency import make_resident

    for path in weight_files:
        make_resident(path)
    state["cache_full"] = True
    state["resident_files"] = list(weight_files)


def empty_cache(state: State) -> None:
    state["cached"] = 0
    state["cache_full"] = False
    state["resident_files"] = []
    state["faults"].pop("page-cache", None)


def _weights_were_evicted(state: State) -> bool:
    if not state["resident_files"]:
        return False
    from .residency import is_resident

    return not all(map(is_resident, state["resident_files"]))


if __name__ == "__main__":
    watched = Hardware(Path(sys.argv[1]))
    while True:
        watched.tick()
        time.sleep(0.05)
