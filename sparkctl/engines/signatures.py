"""Log lines that explain a failed start, and the look-alikes that mean nothing."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum


class Cure(Enum):
    """What is done before the next attempt."""

    RETRY = "starting every rank again"
    GIDS = "reading the GID tables again"
    PING = "pinging each rail at its full MTU"
    CACHES = "dropping the page cache again"
    MEMORY = "waiting for the memory and dropping the page cache"
    LEFTOVERS = "clearing leftover ranks"


@dataclass(frozen=True)
class Signature:
    name: str
    pattern: str
    cause: str
    cure: Cure | None
    """None where no retry can help."""
    advice: str
    once: bool = False
    at_once: bool = False
    """The engine carries on after this line, and must not."""


def race(name: str, pattern: str, cause: str, *, once: bool = False) -> Signature:
    return Signature(name, pattern, cause, Cure.RETRY, "read every rank's log with `sparkctl logs`", once)


def fatal(name: str, pattern: str, cause: str, advice: str) -> Signature:
    return Signature(name, pattern, cause, None, advice)


HARMLESS = re.compile(
    r"NCCL INFO"  # NCCL is still retrying, or lacks an optional part; only a WARN is final
    r"|GID table changed"
    r"|No available shared memory broadcast block found"
    r"|Ignore import error when loading"
    r"|Unexpected error during package walk"
    r'|Failed to check the "should dump" flag on TCPStore'
    r"|sendBytes failed"
    r"|Engine core initialization failed"
)

_MORE_MEMORY = "stop what else holds memory, or ask the engine for less"
_FABRIC = "run `sparkctl preflight` and check the cables and addresses"

# The first match counts, so the specific comes before the general.
COMMON = (
    Signature(
        "gid-empty",
        r"ibv_modify_qp failed with (61\b|error No data available)",
        "the GID slot that NCCL used is empty",
        Cure.GIDS,
        _FABRIC,
    ),
    Signature(
        "gid-wrong",
        r"ibv_modify_qp failed with (22\b|error Invalid argument)",
        "a GID slot holds an IPv6 address, or belongs to the wrong port",
        Cure.GIDS,
        _FABRIC,
    ),
    race(
        "rail-timeout",
        r"ibv_modify_qp failed with (110\b|error Connection timed out)",
        "a peer did not answer",
    ),
    Signature(
        "rail-loss",
        r"IBV_WC_RETRY_EXC_ERR|Got completion from peer.*(with error 12|status=12)\b",
        "a rail lost packets, from a cold ARP entry, unequal MTUs or a lost link",
        Cure.PING,
        "give both ends of each rail the same MTU, and check the cable",
        once=True,
    ),
    Signature(
        "register",
        r"ibv_reg_mr\w* failed with error Cannot allocate memory",
        "RDMA could not register memory, as happens when the page cache is full",
        Cure.CACHES,
        "allow the cache drop with `sparkctl setup`, and check that memlock is unlimited",
    ),
    fatal(
        "no-rdma",
        r"Failed to initialize any NET plugin",
        "NCCL sees no RDMA device",
        "check NCCL_IB_HCA, and that a container is given /dev/infiniband",
    ),
    fatal(
        "no-interface",
        r"Bootstrap : no socket interface found|Unable to find address for: ",
        "the interface named for the ranks to meet on is not on this node",
        "leave the *_SOCKET_IFNAME variables to sparkctl",
    ),
    fatal(
        "gloo-loopback",
        r"connectFullMesh failed.*remote=\[127\.0\.[01]\.1\]",
        "Gloo used the loopback address",
        "leave GLOO_SOCKET_IFNAME to sparkctl",
    ),
    race("gloo", r"connectFullMesh failed", "Gloo could not reach a peer"),
    race("no-worker", r"DistStoreError: Timed out after", "a worker never joined", once=True),
    race(
        "no-head", r"DistNetworkError: The client socket has timed out", "the head was not reached", once=True
    ),
    race("store-lost", r"Failed to recv, got 0 bytes", "the head's store went away"),
    Signature(
        "port-taken",
        r"EADDRINUSE|[Aa]ddress already in use|couldn't bind HTTP server socket|Failed to create server socket",
        "a port is already in use",
        Cure.LEFTOVERS,
        "stop what holds it, or set another `port` or `rendezvous_port`",
        once=True,
    ),
    fatal(
        "remove-ipc",
        r"SemLock\._rebuild",
        "logind deleted the rank's shared memory when the user's last login ended",
        "run `sparkctl setup`, or `sudo loginctl enable-linger $USER` on the node",
    ),
    Signature(
        "start-check",
        r"on startup is less than desired GPU memory utilization",
        "less memory is available than the engine asks for",
        Cure.MEMORY,
        _MORE_MEMORY,
        once=True,
    ),
    Signature(
        "cuda-memory",
        r"CUDA error: out of memory|CUDA out of memory|cudaMalloc failed: out of memory"
        r"|CUDA_ERROR_OUT_OF_MEMORY|exceeds device memory budget",
        "the GPU driver was refused memory",
        Cure.MEMORY,
        _MORE_MEMORY,
        once=True,
    ),
    Signature(
        "profiling",
        r"Error in memory profiling",
        "something else freed memory while the engine measured it",
        Cure.MEMORY,
        "start it while nothing else starts or stops",
    ),
    Signature(
        "no-kv-room",
        r"No available memory for the cache blocks|Loaded weights leave no GPU memory for the KV cache",
        "the weights leave no memory for the KV cache",
        Cure.CACHES,
        "lower `memory.reserve`, raise the engine's memory fraction, or use more nodes",
        once=True,
    ),
    Signature(
        "unbalanced",
        r"The memory capacity is unbalanced",
        "one node has over 10% less memory available than another",
        Cure.MEMORY,
        "stop what holds memory on the fullest node",
        once=True,
    ),
    fatal(
        "ray-monitor",
        r"ray\.exceptions\.OutOfMemoryError",
        "Ray's memory monitor killed a worker",
        "set RAY_memory_monitor_refresh_ms=0 in `env`",
    ),
    fatal(
        "driver-old",
        r"CUDA driver version is insufficient|Error 803: system has unsupported display driver",
        "the driver is too old for this build, or a stale compatibility library hides it",
        "take any cuda/compat folder off LD_LIBRARY_PATH, or upgrade the driver",
    ),
    fatal(
        "image-too-new",
        r"nvidia-container-cli: requirement error",
        "the image needs a newer driver",
        "use an image built for this driver's CUDA, or upgrade the driver",
    ),
    fatal(
        "reboot-pending",
        r"[Dd]river/library version mismatch",
        "the driver's packages are newer than its loaded module",
        "reboot the node",
    ),
    fatal(
        "wrong-build",
        r"cudaErrorUnsupportedPtxVersion|no kernel image is available for execution",
        "the build does not suit this driver or the GB10",
        "use a build for sm_121 and this driver",
    ),
    fatal(
        "damaged-weights",
        r"Error while deserializing header|MetadataIncompleteBuffer|data is not within the file bounds",
        "a weight file is truncated or damaged",
        "`sparkctl verify PROFILE` names it, and `sparkctl sync PROFILE` repairs it",
    ),
    fatal(
        "not-cached",
        r"LocalEntryNotFoundError",
        "a model is not in the node's Hugging Face cache",
        "`sparkctl sync PROFILE` puts it on every node",
    ),
    fatal(
        "bad-argument",
        r"error: (unrecognized arguments|(invalid|unexpected|unknown) argument|invalid value|argument )"
        r"|error while handling argument|cannot be converted to <function loads",
        "the engine rejected an argument",
        "correct `args`; `sparkctl up --dry-run` shows each rank's command line",
    ),
    race(
        "nccl",
        r"NCCL error: (remote process exited|unhandled system error)|ncclRemoteError"
        r"|socketProgress: Connection closed by remote peer|exceeded error retry count",
        "NCCL lost a peer while the ranks were meeting",
    ),
)


def recognise(line: str, signatures: Iterable[Signature] = ()) -> Signature | None:
    """`signatures` are an engine's own, which come before the common ones."""
    if HARMLESS.search(line):
        return None
    return next((found for found in (*signatures, *COMMON) if re.search(found.pattern, line)), None)
