"""A stand-in for ib_write_bw. Its two ends meet over real TCP, and no data flows."""

import socket
import sys
from getopt import GetoptError, gnu_getopt

from .hardware import Hardware
from .state import ports

HEALTHY_GIGABITS = 97.43
PATIENCE = 20
HEADER = " #bytes     #iterations    BW peak[Gb/sec]    BW average[Gb/sec]   MsgRate[Mpps]"


def main(hardware: Hardware, words: list[str]) -> int:
    try:
        pairs, servers = gnu_getopt(words, "d:x:p:D:F", ["report_gbits"])
    except GetoptError as error:
        print(f"ib_write_bw: {error}", file=sys.stderr)
        return 1
    options, state = dict(pairs), hardware.read()
    port = next((one for one in ports(state) if one["hca"] == options.get("-d") and one["active"]), None)
    if port is None or port["address"] is None:
        print(f"IB device {options.get('-d')} not found", file=sys.stderr)
        return 1
    own = state["faults"].get("slow-link", {}).get("gbits", HEALTHY_GIGABITS)
    try:
        if servers:
            connection = socket.create_connection((servers[0], int(options["-p"])), PATIENCE)
        else:
            with socket.create_server((port["address"], int(options["-p"]))) as listener:
                listener.settimeout(PATIENCE)
                connection = listener.accept()[0]
        with connection:
            connection.sendall(str(own).encode())
            gigabits = min(own, float(connection.recv(64)))
    except (OSError, ValueError):
        print("Unable to init the socket connection", file=sys.stderr)
        return 1
    hardware.note("ib_write_bw", argv=words)
    print(HEADER)
    # With a wrong index the real one prints no row, and still exits 0.
    if int(options.get("-x", 0)) == port["gid_index"]:
        print(f" 65536      372112           0.00               {gigabits:.2f}  \t\t   0.185833")
    return 0
