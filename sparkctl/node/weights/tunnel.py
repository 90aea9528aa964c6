"""An encrypted connection between two nodes, neither of which has a key.

TLS with anonymous ECDH gives the secrecy. Each end then shows an HMAC of this very handshake
(`tls-unique`, RFC 5929) under a token that came over SSH, which nobody in the middle can pass on.
"""

import functools
import hmac
import json
import socket
import ssl
from collections.abc import Iterator
from typing import BinaryIO, cast

from sparkctl.node import host
from sparkctl.wire.weights import Peer, Reach

# OpenSSL offers suites without certificates only at level 0, and TLS 1.3 has none. Some builds lack the GCM ones.
CIPHER = "AECDH-AES128-SHA:@SECLEVEL=0"
HANDSHAKE_DEADLINE = 5.0
# `docker save` may work for minutes before its first byte.
SILENCE = 900.0
LARGEST_FRAME = 16 * 2**20
DATA, END, ERROR = b"d", b".", b"!"


@functools.cache
def context(*, serving: bool) -> ssl.SSLContext:
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER if serving else ssl.PROTOCOL_TLS_CLIENT)
    tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
    tls.minimum_version = tls.maximum_version = ssl.TLSVersion.TLSv1_2
    # Only a full handshake, and only one, makes `tls-unique` unique.
    tls.options |= ssl.OP_NO_TICKET | ssl.OP_NO_RENEGOTIATION
    tls.set_ciphers(CIPHER)
    return tls


def secure(connection: socket.socket, token: str, *, serving: bool) -> BinaryIO:
    """Raises OSError unless the other end has the token."""
    connection.settimeout(HANDSHAKE_DEADLINE)
    with context(serving=serving).wrap_socket(connection, server_side=serving) as tls:
        handshake = tls.get_channel_binding()
        if not handshake or tls.session_reused:
            raise ConnectionError("the handshake was not a fresh one")
        own, theirs = (
            hmac.digest(token.encode(), bytes([side]) + handshake, "sha256")
            for side in (serving, not serving)
        )
        tls.sendall(own)
        if not hmac.compare_digest(tls.recv(len(theirs)), theirs):
            raise ConnectionError("the other end does not have this sync's token")
        tls.settimeout(SILENCE)
        return cast(BinaryIO, tls.makefile("rwb"))  # which keeps the socket open


def send(stream: BinaryIO, kind: bytes, data: bytes = b"") -> None:
    stream.write(kind + len(data).to_bytes(4))
    stream.write(data)
    stream.flush()


def take(stream: BinaryIO) -> tuple[bytes, bytes]:
    head = stream.read(5)
    length = int.from_bytes(head[1:])
    if len(head) < 5 or length > LARGEST_FRAME or len(data := stream.read(length)) < length:
        raise ConnectionError("the connection was cut")
    return head[:1], data


def _connect(peer: Peer) -> BinaryIO:
    connection = socket.create_connection((peer.address, peer.port), HANDSHAKE_DEADLINE)
    return secure(connection, peer.token, serving=False)


def reach(request: Reach) -> bool:
    _connect(request.peer).close()
    return True


def download(peer: Peer, kind: str, name: str, offset: int = 0) -> Iterator[bytes]:
    with _connect(peer) as stream:
        send(stream, DATA, json.dumps([kind, name, offset]).encode())
        while (frame := take(stream))[0] == DATA:
            yield frame[1]
    if frame[0] != END:
        raise host.NodeError(f"the sender says: {frame[1].decode(errors='replace')}")
