"""A stand-in for `netplan generate` and `netplan apply`. It is not among the others, because it needs PyYAML.

Run as `python -m sparkctl.sim.netplan SPARK_FOLDER WORD...`.
"""

import sys
from ipaddress import IPv4Interface
from pathlib import Path

import yaml

from .cluster import SimCluster
from .standins.state import INTERFACES, Json

EX_CONFIG = 78


def read(root: Path, block: str) -> dict[str, Json]:
    """Merge the files as netplan does: in the order of their names, with lists of addresses adding up."""
    merged: dict[str, Json] = {}
    for file in sorted(root.glob("etc/netplan/*.yaml")):
        try:
            network = (yaml.safe_load(file.read_bytes()) or {"network": {}})["network"]
            for name, entry in network.get("ethernets", {}).items():
                addresses = [*merged.get(name, {}).get("addresses", ()), *entry.get("addresses", ())]
                merged[name] = merged.get(name, {}) | entry | {"addresses": addresses}
                for address in map(IPv4Interface, addresses if name in INTERFACES.values() else ()):
                    if not str(address).startswith(block) or address.network.prefixlen != 24:
                        raise ValueError(f"a simulated rail takes only a /24 in {block}0.0/16, not {address}")
        except (yaml.YAMLError, AttributeError, KeyError, TypeError, ValueError) as error:
            print(f"{file}: Error in network definition: {error}", file=sys.stderr)
            sys.exit(EX_CONFIG)
    return merged


def main(folder: str, *words: str) -> None:
    spark = SimCluster(Path(folder).parents[1])[Path(folder).name]
    block = spark.address.rsplit(".", 2)[0] + "."
    match words:
        case ("generate", "--root-dir", root):
            read(Path(root), block)
        case ("apply",):
            merged = read(spark.root, block)
            with spark.hardware.edit() as state:
                entries = {hca: merged.get(INTERFACES[hca], {}) for hca in state["cabling"]}
                for hca, entry in entries.items():
                    state["cabling"][hca] = next(
                        (a.partition("/")[0] for a in entry.get("addresses", ())), None
                    )
                state["mtus"] = {hca: entry.get("mtu", 1500) for hca, entry in entries.items()}
                for fault in ("no-address", "mtu"):
                    state["faults"].pop(fault, None)
            spark.hardware.note("netplan")
            spark.tell_server()
        case _:
            sys.exit("netplan: a simulated Spark knows only `generate --root-dir DIR` and `apply`")


if __name__ == "__main__":
    main(*sys.argv[1:])
