"""An address to listen on, as people write it."""

import ipaddress
import re


def split_address(text: str) -> tuple[str, int]:
    """`4000` and `:4000` are on loopback, so that nothing is opened to the network unasked."""
    match = re.fullmatch(r"(?:http://)?(?:(\[[\da-f:.]+\]|[\w.-]*):)?(\d{1,5})/?", text.strip(), re.I | re.A)
    if not match or not 1 <= int(match[2]) <= 65535:
        raise ValueError(f'expected HOST:PORT, such as 127.0.0.1:4000 or "[::1]:4000", not "{text}"')
    return (match[1] or "127.0.0.1").strip("[]"), int(match[2])


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def url_of(host: str, port: int) -> str:
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
