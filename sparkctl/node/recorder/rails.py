"""Which rails are usable, from a few files of each device, since every such read asks the card's firmware."""

from sparkctl.node import host

# An address takes the first free slot, and a port has a handful of addresses at most.
SLOTS_SEARCHED = 16
IPV4 = "0000:0000:0000:0000:0000:ffff:"


def usable_rails() -> tuple[str, ...]:
    def is_usable(port: str) -> bool:
        gids = (host.read(f"{port}/gids/{slot}") or "" for slot in range(SLOTS_SEARCHED))
        is_active = (host.read(f"{port}/state") or "").endswith(": ACTIVE")
        return is_active and any(gid.startswith(IPV4) for gid in gids)

    devices = sorted(host.host_path("/sys/class/infiniband").glob("*"))
    return tuple(device.name for device in devices if is_usable(f"{device}/ports/1"))
