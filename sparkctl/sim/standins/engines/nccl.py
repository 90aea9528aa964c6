"""What torch.distributed and NCCL make of a rank's environment, given its Spark's tables and cables."""

from typing import NoReturn

from ..state import Json, Port, live_addresses, ports, subnet
from ..trees import ROCE_V2, gid_table
from .group import Group, Rendezvous
from .rank import Failure, Rank

SYSTEM_ERROR = "RuntimeError: NCCL error: unhandled system error (run with NCCL_DEBUG=INFO for details)"
PEER_LOST = "RuntimeError: NCCL error: remote process exited or there was a network error"
OUT_OF_MEMORY = "torch.AcceleratorError: CUDA error: out of memory"
TORCH = Rendezvous(
    seconds=600,
    cannot_listen=(
        "torch.distributed.DistNetworkError: The server socket has failed to listen on any local network "
        "address. port: {port}, useIpv6: false, name: {name}, message: {reason}"
    ),
    nobody_came=(
        "torch.distributed.DistStoreError: Timed out after 601 seconds waiting for clients. "
        "{joined}/{size} clients joined."
    ),
    no_head=(
        "torch.distributed.DistNetworkError: The client socket has timed out after 600000ms "
        "while trying to connect to ({host}, {port})."
    ),
    bad_join=None,
)
MESH_SETTINGS = {"NCCL_IB_MERGE_NICS": "0", "NCCL_NET_PLUGIN": "none"}
RING_SETTINGS = {"NCCL_ALGO": "Ring", "NCCL_RUNTIME_CONNECT": "1", "NCCL_CUMEM_ENABLE": "1"}


def connect(rank: Rank, head: tuple[str, int], size: int, group: Group | None = None) -> Group:
    """Raises Failure on the rank at fault, and PeerLost on the others."""
    group = group or Group(rank)
    race = rank.spend_fault("race")
    rank.wait_if_silent()
    if size > 1:
        group.meet(head, size, TORCH)
    if race is not None:
        raise Failure(SYSTEM_ERROR)
    if size == 1:
        return group
    offer = {"gloo": _gloo_address(rank), "socket": _socket_address(rank), "devices": _open_devices(rank)}
    offers = group.gather(offer)
    _check_bootstrap(offer, offers)
    _check_paths(rank, offers)
    group.gather("connected")
    return group


def _fail(warning: str) -> NoReturn:
    raise Failure(f"NCCL WARN {warning}\n{SYSTEM_ERROR}")


def _info(rank: Rank, line: str) -> None:
    if rank.env.get("NCCL_DEBUG", "").upper() in ("INFO", "TRACE"):
        rank.log(f"NCCL INFO {line}")


def _matches(setting: str, name: str) -> bool:
    """NCCL's name lists: by prefix, exact after `=`, and excluding after `^`."""
    excluding = setting.startswith("^")
    setting = setting.removeprefix("^")
    entries = [entry.partition(":")[0] for entry in setting.removeprefix("=").split(",")]
    found = name in entries if setting.startswith("=") else name.startswith(tuple(entries))
    return found != excluding


def _gloo_address(rank: Rank) -> str:
    names = rank.env.get("GLOO_SOCKET_IFNAME")
    if not names:
        raise Failure("RuntimeError: Gloo connectFullMesh failed with Connection refused, remote=[127.0.0.1]")
    addresses = live_addresses(rank.hardware.read())
    for name in names.split(","):
        if name not in addresses:
            raise Failure(f"RuntimeError: Unable to find address for: {name}")
    return addresses[names.split(",")[0]]


def _socket_address(rank: Rank) -> str:
    for name, address in live_addresses(rank.hardware.read()).items():
        if _matches(rank.env.get("NCCL_SOCKET_IFNAME", ""), name):
            return address
    _fail("Bootstrap : no socket interface found")


def _check_bootstrap(own: Json, offers: list[Json]) -> None:
    for other in offers:
        if subnet(other["gloo"]) != subnet(own["gloo"]):
            raise Failure(
                f"RuntimeError: Gloo connectFullMesh failed with Connection refused, remote=[{other['gloo']}]"
            )
        if subnet(other["socket"]) != subnet(own["socket"]):
            _fail(f"socketPollConnect: connect to {other['socket']} failed, exceeded error retry count")


def _open_devices(rank: Rank) -> list[Json]:
    env = rank.env
    _info(rank, "NET/Plugin: Could not find: libnccl-net.so.")
    disabled = env.get("NCCL_IB_DISABLE") == "1" or env.get("NCCL_NET", "IB") != "IB"
    active = [port for port in ports(rank.hardware.read()) if port["active"] and not disabled]
    chosen = [port for port in active if _matches(env.get("NCCL_IB_HCA", ""), port["hca"])]
    if (not chosen and env.get("NCCL_NET") == "IB") or not (rank.view.infiniband or disabled):
        _fail("Failed to initialize any NET plugin")
    if not chosen:
        _info(rank, "NET/IB : No device found.")
        _info(rank, "Using network Socket")
        return []
    names = " ".join(f"[{number}]{port['hca']}:1/RoCE" for number, port in enumerate(chosen))
    _info(rank, f"NET/IB : Using {names} [RO]")
    _info(rank, "Using network IB")
    _info(rank, f"GPU Direct RDMA Disabled for HCA 0 '{chosen[0]['hca']}'")
    if not can_register_memory(rank):
        _fail("Call to ibv_reg_mr_iova2 failed with error Cannot allocate memory")
    if env.get("VLLM_ENABLE_ROCE_ALLREDUCE") == "1":
        for port in chosen:
            _open_device(port, env.get("B12X_ROCE_GID_INDEX", ""))
    return [_open_device(port, env.get("NCCL_IB_GID_INDEX", "")) for port in chosen]


def can_register_memory(rank: Rank) -> bool:
    return rank.view.memlock and rank.fault("kho") is None and not rank.cache_is_full()


def _open_device(port: Port, setting: str) -> Json:
    automatic = port["gid_index"] if port["address"] else 0
    index = int(setting) if setting.isdecimal() else automatic
    where = f"on dev {port['hca']}:1, curr state INIT, next state RTR, local GID index {index}"
    entry = gid_table(port).get(index)
    if entry is None:
        _fail(f"Call to ibv_modify_qp failed with 61 No data available, {where}, local GID ::, remote GID ::")
    gid, kind = entry
    if kind != ROCE_V2 or ":ffff:" not in gid:
        _fail(f"Call to ibv_modify_qp failed with 22 Invalid argument, {where}, local GID {gid}")
    return {"address": port["address"], "mtu": port["mtu"], "where": where}


def _check_paths(rank: Rank, offers: list[Json]) -> None:
    size, own = len(offers), offers[rank.number]["devices"]
    if any(bool(offer["devices"]) != bool(own) for offer in offers):
        _fail("socketProgress: Connection closed by remote peer")  # sockets on one side, RDMA on the other
    peers = [number for number in range(size) if number != rank.number]
    if _has(rank, RING_SETTINGS):
        peers = sorted({(rank.number + 1) % size, (rank.number - 1) % size})
    by_subnet = rank.env.get("NCCL_IB_SUBNET_AWARE_ROUTING") == "1" and (
        size != 3 or _has(rank, MESH_SETTINGS)
    )
    for peer in peers if own else []:
        theirs = {subnet(device["address"]): device for device in offers[peer]["devices"]}
        cabled = [device for device in own if subnet(device["address"]) in theirs]
        if not cabled or not (by_subnet or cabled == own):
            local = next(device for device in own if device not in cabled)
            _fail(
                f"Call to ibv_modify_qp failed with 110 Connection timed out, {local['where']}, "
                f"local GID ::ffff:{local['address']}, "
                f"remote GID ::ffff:{offers[peer]['devices'][0]['address']}"
            )
        for device in cabled:
            remote = theirs[subnet(device["address"])]
            if device["mtu"] > remote["mtu"]:
                _fail(
                    f"NET/IB: Got completion from peer {remote['address']} "
                    "with status=IBV_WC_RETRY_EXC_ERR(12)"
                )


def _has(rank: Rank, settings: dict[str, str]) -> bool:
    return all(rank.env.get(name, "").lower() == value.lower() for name, value in settings.items())
