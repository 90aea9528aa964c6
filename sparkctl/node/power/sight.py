"""Looks for life on another node: its SSH banner, or an answer from a model that it serves."""

import ipaddress
import socket
from concurrent.futures import ThreadPoolExecutor

from sparkctl.node.power import web
from sparkctl.node.power.condition import addresses
from sparkctl.wire.power import Sight, Whereabouts


def look(peer: Whereabouts, patience: float) -> Sight:
    networks = [ipaddress.ip_interface(one).network for one in addresses()[0]]
    cabled = [one for one in peer.fabric if any(ipaddress.ip_address(one) in net for net in networks)]
    with ThreadPoolExecutor(max_workers=16) as pool:
        over_fabric = [pool.submit(banner, one, peer.ssh_port, patience) for one in cabled]
        elsewhere = [pool.submit(banner, one, peer.ssh_port, patience) for one in peer.others]
        elsewhere += [pool.submit(_server, url, patience) for url in peer.servers]
    sights = [one.result() for one in over_fabric]
    sights += [one.result() for one in elsewhere if one.result() is Sight.ANSWERS]
    return min(sights, key=list(Sight).index, default=Sight.NO_LINK)


def banner(address: str, port: int, patience: float) -> Sight:
    try:
        connection = socket.create_connection((address, port), patience)
    except ConnectionRefusedError:
        return Sight.REFUSES
    except PermissionError:  # this node's own firewall
        return Sight.NO_LINK
    except OSError:
        return Sight.SILENT
    with connection:
        try:
            connection.recv(255)
        except TimeoutError:
            return Sight.STALLS
        except OSError:
            pass
    # An sshd that hangs up without a banner, as it does past MaxStartups, is running too.
    return Sight.ANSWERS


def _server(url: str, patience: float) -> Sight:
    try:
        web.send(f"{url}/health", {}, timeout=patience)
    except web.NoAnswer:
        return Sight.SILENT
    return Sight.ANSWERS
