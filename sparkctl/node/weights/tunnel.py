"""A TLS 1.3 connection between two nodes.

The controller makes one certificate for a `sync`, and sends it with its key over SSH. Both ends present that
certificate, and trust no other.
"""

import contextlib
import functools
import json
import os
import socket
import ssl
from collections.abc import Iterator

from sparkctl.node import host
from sparkctl.node.weights.streams import CHUNK, Chunk
from sparkctl.wire.weights import Peer, Reach

HANDSHAKE_DEADLINE = 5.0
# `docker save` may work for minutes before its first byte.
READ_TIMEOUT = 900.0
DATA, END, ERROR = b"d", b".", b"!"


@functools.cache
def context(credential: str, *, serving: bool) -> ssl.SSLContext:
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER if serving else ssl.PROTOCOL_TLS_CLIENT)
    tls.check_hostname, tls.verify_mode = False, ssl.CERT_REQUIRED
    tls.minimum_version = ssl.TLSVersion.TLSv1_3
    tls.load_verify_locations(cadata=credential)
    with _as_path(credential) as certificate, _as_path(credential) as key:
        tls.load_cert_chain(certificate, key)
    return tls


@contextlib.contextmanager
def _as_path(text: str) -> Iterator[str]:
    """`ssl` reads a key only from a path. A pipe has one, and keeps the key off the disk."""
    reader, writer = os.pipe()
    with open(reader, "rb"):
        with open(writer, "w") as pipe:
            pipe.write(text)
        yield f"/proc/self/fd/{reader}"


def secure(connection: socket.socket, credential: str, *, serving: bool) -> ssl.SSLSocket:
    """Raise OSError unless each end has accepted the other's certificate."""
    connection.settimeout(HANDSHAKE_DEADLINE)
    connection.setsockopt(
        socket.IPPROTO_TCP, socket.TCP_NODELAY, 1
    )  # or each small file would wait for an ACK
    with contextlib.ExitStack() as failing:
        tls = failing.enter_context(
            context(credential, serving=serving).wrap_socket(connection, server_side=serving)
        )
        # In TLS 1.3 a client's handshake ends before the server has judged it, so the server says when it has.
        if serving:
            tls.sendall(DATA)
        elif tls.recv(1) != DATA:
            raise ConnectionError("the other end refused this sync's certificate")
        tls.settimeout(READ_TIMEOUT)
        failing.pop_all()
        return tls


def send(tls: ssl.SSLSocket, kind: bytes, data: Chunk = b"") -> None:
    tls.sendall(kind + len(data).to_bytes(4))
    tls.sendall(data)


def frames(tls: ssl.SSLSocket) -> Iterator[tuple[bytes, memoryview]]:
    """Yield each frame's kind and content. The next frame overwrites it."""
    buffer = memoryview(bytearray(CHUNK))
    while True:
        head = bytes(_fill(tls, buffer[:5]))
        if (length := int.from_bytes(head[1:])) > CHUNK:
            raise ConnectionError("the other end sent too long a frame")
        yield head[:1], _fill(tls, buffer[:length])


def _fill(tls: ssl.SSLSocket, view: memoryview) -> memoryview:
    filled, size = 0, len(view)
    while filled < size:
        if not (count := tls.recv_into(view[filled:], size - filled)):
            raise ConnectionError("the connection was cut")
        filled += count
    return view


def _connect(peer: Peer) -> ssl.SSLSocket:
    connection = socket.create_connection((peer.address, peer.port), HANDSHAKE_DEADLINE)
    return secure(connection, peer.credential, serving=False)


def reach(request: Reach) -> bool:
    _connect(request.peer).close()
    return True


def download(peer: Peer, kind: str, name: str, offset: int = 0) -> Iterator[Chunk]:
    with _connect(peer) as tls:
        send(tls, DATA, json.dumps([kind, name, offset]).encode())
        for frame, content in frames(tls):
            if frame == END:
                return
            if frame != DATA:
                raise host.NodeError(f"the sender says: {bytes(content).decode(errors='replace')}")
            yield content
