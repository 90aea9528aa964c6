"""What a node can say about itself. Sizes are bytes, and None means that it could not be read."""

from dataclasses import dataclass, field

from sparkctl.wire.artifacts import Artifact
from sparkctl.wire.memory import Memory
from sparkctl.wire.ranks import Baseline, Controller, Rank
from sparkctl.wire.services import ServiceState
from sparkctl.wire.system import Outcome, System

# A stuck GB10 runs at 481 to 858 MHz, and the lowest deliberate cap on record is 1680.
STUCK_BELOW_MHZ = 1000


@dataclass(frozen=True)
class Login:
    """The account that the agent runs in."""

    wire_version: int
    user: str
    home: str
    path: str
    state_dir: str
    ssh_address: str | None = None
    uid: int | None = None
    gid: int | None = None
    cuda_bin: str | None = None
    """The folder of CUDA's compiler, which only a login shell has on its PATH."""
    processor: str | None = None
    machine: str | None = None
    """Stands for this account on this machine, whatever its name and address. Only `Hello` gives it."""


@dataclass(frozen=True)
class ClockSample:
    pstate: str | None
    mhz: int | None
    watts: float | None = None
    utilization: int | None = None
    reasons: int | None = None


@dataclass(frozen=True)
class GpuProcess:
    pid: int
    name: str
    memory: int | None
    rank: str | None = None


@dataclass(frozen=True)
class Gpu:
    name: str | None = None
    driver: str | None = None
    samples: tuple[ClockSample, ...] = ()
    processes: tuple[GpuProcess, ...] | None = None
    error: str | None = None
    hung: bool = False
    not_woken: str | None = None
    """Why no CUDA context was opened, where one was asked for."""


@dataclass(frozen=True)
class Gid:
    index: int
    gid: str
    type: str
    interface: str | None = None


@dataclass(frozen=True)
class Hca:
    name: str
    active: bool
    interface: str | None
    gids: tuple[Gid, ...] = ()


@dataclass(frozen=True)
class Interface:
    name: str
    up: bool
    mtu: int
    addresses: tuple[str, ...] = ()
    """IPv4, each with its prefix length."""


@dataclass(frozen=True)
class Listener:
    address: str
    port: int
    pid: int | None = None
    name: str | None = None
    rank: str | None = None


@dataclass(frozen=True)
class Facts:
    login: Login
    boot_id: str | None = None
    kernel: str | None = None
    cmdline: str | None = None
    controller: Controller | None = None
    module_version: str | None = None
    memlock: int | None = None
    """The hard limit; None is unlimited."""
    memory: Memory | None = None
    gpu: Gpu = Gpu()
    hcas: tuple[Hca, ...] = ()
    interfaces: tuple[Interface, ...] | None = None
    listeners: tuple[Listener, ...] | None = None
    ranks: tuple[Rank, ...] = ()
    rank_memory: dict[str, int] = field(default_factory=dict)
    """Ordinary memory that each live rank's or service's processes hold, the GPU's share not included."""
    artifacts: dict[str, Artifact] = field(default_factory=dict)
    services: dict[str, ServiceState] = field(default_factory=dict)
    """By key, which also stands where a rank's id would, in processes, listeners and `rank_memory`."""
    system: System | None = None
    """Only when it was asked for."""
    remembered: dict[str, Outcome] = field(default_factory=dict)
    """With `system`, what earlier trials of the builds in `artifacts` found, by the trials' keys."""

    @property
    def driver(self) -> str | None:
        return self.gpu.driver or self.module_version

    @property
    def unowned(self) -> int | None:
        """Memory in use, but by no process: the kernel's own, and whatever the driver has yet to give back."""
        if self.memory is None or self.gpu.processes is None:
            return None
        on_gpu = sum(process.memory or 0 for process in self.gpu.processes)
        return self.memory.total - self.memory.available - self.memory.anonymous - on_gpu

    @property
    def baseline(self) -> Baseline | None:
        return Baseline(self.memory.available, self.unowned) if self.memory else None
