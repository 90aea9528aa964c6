"""The environment that lets NCCL and Gloo find the fabric."""

import ipaddress

from sparkctl.engines.base import RankSetting
from sparkctl.engines.flags import Variable
from sparkctl.roce.fabric import EACH_HCA_CHOOSES, Link

ALWAYS = {
    "NCCL_DEBUG": ("WARN", "NCCL prints the cause of a failure at this level"),
    "NCCL_CUMEM_ENABLE": ("0", "usual on a GB10"),
    "NCCL_IGNORE_CPU_AFFINITY": ("1", "usual on a GB10"),
}
POINT_TO_POINT = {"NCCL_IB_SUBNET_AWARE_ROUTING": "1", "NCCL_IB_MERGE_NICS": "0", "NCCL_NET_PLUGIN": "none"}
BY_TOPOLOGY = {
    "switch": {"NCCL_P2P_DISABLE": "1", "NCCL_SHM_DISABLE": "1"},
    "mesh": POINT_TO_POINT,
    "ring": {**POINT_TO_POINT, "NCCL_ALGO": "Ring", "NCCL_RUNTIME_CONNECT": "1", "NCCL_CUMEM_ENABLE": "1"},
}


def nccl_env(member: RankSetting) -> list[Variable]:
    if member.size == 1:
        return []
    link, topology = member.link, member.fabric.topology
    env = [Variable(name, value, why) for name, (value, why) in ALWAYS.items()]
    for name in ("NCCL_SOCKET_IFNAME", "GLOO_SOCKET_IFNAME", "TP_SOCKET_IFNAME"):
        env.append(Variable(name, link.interface, f"has {link.address}, which every rank can reach"))
    if topology != "none":
        env += _rdma_env(link)
    for name, value in BY_TOPOLOGY.get(topology, {}).items():
        env.append(Variable(name, value, f"the nodes are cabled as a {topology}"))
    return list({variable.name: variable for variable in env}.values())


def _rdma_env(link: Link) -> list[Variable]:
    automatic = link.gid_index == EACH_HCA_CHOOSES
    why = f"read from {link.node}: {link.describe()}" + ("; they differ, so NCCL picks for each" * automatic)
    env = [
        Variable("NCCL_NET", "IB", "so that NCCL fails, and does not quietly fall back to slow sockets"),
        Variable("NCCL_IB_DISABLE", "0", "use RoCE"),
        Variable("NCCL_IB_HCA", ",".join(link.hcas), "the rails that reach the other ranks"),
        Variable("NCCL_IB_GID_INDEX", str(link.gid_index), why),
    ]
    if automatic and link.decoys:
        span = link.rails[0].subnet
        while not all(rail.subnet.subnet_of(span) for rail in link.rails):
            span = span.supernet()
        if not any(ipaddress.ip_address(decoy) in span for decoy in link.decoys):
            env.append(Variable("NCCL_IB_ADDR_RANGE", str(span), f"keeps NCCL off {', '.join(link.decoys)}"))
    return env
