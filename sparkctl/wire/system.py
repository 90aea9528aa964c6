"""How a node is set up and what has gone wrong on it: what is read before a launch, and not during one."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class RailPath:
    """From one of the node's rails to a peer, in packets of `mtu` bytes."""

    interface: str
    address: str
    mtu: int
    others: "tuple[RailPath, ...]" = ()
    """To the peer's other rails on that subnet, any of which may be the one at the cable's far end."""


@dataclass(frozen=True)
class TcpAttempt:
    """A TCP connection to another node."""

    address: str
    port: int
    answer: str | None = None
    """`accepted`, `refused`, `rejected` on the way, `silence` or `unknown`, once it has been tried."""


@dataclass(frozen=True)
class TcpAttempts:
    found: tuple[TcpAttempt, ...]


@dataclass(frozen=True)
class Inspect:
    library_folders: tuple[str, ...] = ()
    paths: tuple[RailPath, ...] = ()
    docker: bool = False
    open_context: bool = False
    """A GPU at rest shows its real clock only while a CUDA context is open."""
    tcp_attempts: tuple[TcpAttempt, ...] = ()
    trust_stores: tuple[str, ...] = ()
    caches: tuple[str, ...] = ()


@dataclass(frozen=True)
class PingResult:
    path: RailPath
    answer: str
    """`whole`, `small` if only small packets came back, `none`, or `unknown`."""
    error: str | None = None
    instead: str | None = None
    """The address among the path's `others` that answered."""


@dataclass(frozen=True)
class Incident:
    """All the kernel's lines of one kind, by the last of them."""

    kind: str
    """`xid`, `driver-oom`, `oom-kill`, `nic`, `pcie` or `cable`."""
    line: str
    time: float | None = None
    count: int = 1
    xid: int | None = None


@dataclass(frozen=True)
class Blocked:
    """The TCP connections from one address to one port that a firewall has logged, by the last of them."""

    firewall: str
    interface: str
    source: str
    port: int
    time: float | None = None
    count: int = 1


@dataclass(frozen=True)
class KernelLog:
    """Of this boot."""

    incidents: tuple[Incident, ...] = ()
    error: str | None = None
    blocked: tuple[Blocked, ...] = ()


@dataclass(frozen=True)
class Kernel:
    version: str
    has_driver: bool | None
    kho_by_default: bool = False
    """It is built to turn kexec handover on."""
    kho_at_next_boot: bool = False
    """GRUB's settings leave that on, or turn it on."""


@dataclass(frozen=True)
class Consumer:
    pid: int
    name: str
    memory: int


@dataclass(frozen=True)
class Logind:
    lingers: bool
    removes_ipc: bool
    kills_processes: bool


@dataclass(frozen=True)
class Docker:
    version: str | None = None
    error: str | None = None
    installed: bool = True
    has_toolkit: bool = True
    needs_new_login: bool = False
    """The user is listed in group `docker`, and this login began before that."""
    processor: str | None = None


@dataclass(frozen=True)
class Disk:
    folder: str
    free: int
    read_only: bool = False
    total: int | None = None


@dataclass(frozen=True)
class Signer:
    namespace: str
    fingerprint: str


@dataclass(frozen=True)
class Cache:
    """The folders into which a worker copies its share of a model, and the room on their disk."""

    free: int
    used: dict[str, int] = field(default_factory=dict)


@dataclass(frozen=True)
class Core:
    """What Flare says of a core: the numbers of ranks that it was prepared for, and who signed it."""

    sizes: tuple[int, ...] = ()
    namespace: str | None = None
    fingerprint: str | None = None


@dataclass(frozen=True)
class Outcome:
    """What came of a trial."""

    error: str | None = None
    """Why the trial told nothing."""
    fault: str | None = None
    """What a container met: `refused`, `gpu`, `program`, or a file that is `missing` or `unreadable`."""
    detail: str = ""
    flags: tuple[str, ...] = ()
    abbreviates: bool = False
    """The build takes the start of a flag for the flag."""
    core: Core | None = None


@dataclass(frozen=True)
class Protection:
    watchdog: str | None = None
    """Who feeds it: `sparkctl`, `another` or `nobody`. None if there is none."""
    can_disarm: bool = True
    panic: int | None = None
    """`kernel.panic`: the seconds from a panic to the reboot, where 0 is never."""
    panic_on_oops: int | None = None


@dataclass(frozen=True)
class System:
    booted: float | None = None
    last_boot_was_clean: bool | None = None
    kernel_log: KernelLog = KernelLog()
    kernels: tuple[Kernel, ...] | None = None
    """Those installed, newest first."""
    boots_newest: bool = True
    library: str | None = None
    """The version of the driver's own libcuda."""
    other_libraries: dict[str, str] = field(default_factory=dict)
    """The version of the libcuda in each asked folder that has one."""
    linker_folders: tuple[str, ...] = ()
    """Those of `other_libraries` that the linker searches before the driver's own."""
    min_free: int | None = None
    large_free_blocks: int | None = None
    consumers: tuple[Consumer, ...] = ()
    oom_killers: tuple[str, ...] = ()
    root: str | None = None
    """How it may drop the page cache: `helper` or `sudo`."""
    root_refusal: str | None = None
    logind: Logind | None = None
    docker: Docker | None = None
    disks: tuple[Disk, ...] = ()
    nccl_pins: dict[str, int] = field(default_factory=dict)
    """The GID index that each nccl.conf sets."""
    echoes: tuple[PingResult, ...] = ()
    firewall: str | None = None
    """`ufw` or `firewalld`, if it is on."""
    tcp_attempts: tuple[TcpAttempt, ...] = ()
    trusted: dict[str, tuple[Signer, ...] | None] = field(default_factory=dict)
    """By each trust store that was asked for."""
    caches: dict[str, Cache | None] = field(default_factory=dict)
    protection: Protection = Protection()
