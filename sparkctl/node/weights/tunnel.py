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
from typing import BinaryIO, cast

from sparkctl.node import host
from sparkctl.wire.weights import Peer, Reach

HANDSHAKE_DEADLINE = 5.0
# `docker save` may work for minutes before its first byte.
READ_TIMEOUT = 900.0
MAX_FRAME_BYTES = 16 * 2**20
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


def secure(connection: socket.socket, credential: str, *, serving: bool) -> BinaryIO:
    """Raise OSError unless each end has accepted the other's certificate."""
    connection.settimeout(HANDSHAKE_DEADLINE)
    with context(credential, serving=serving).wrap_socket(connection, server_side=serving) as tls:
        # In TLS 1.3 a client's handshake ends before the server has judged it, so the server says when it has.
        if serving:
            tls.sendall(DATA)
        elif tls.recv(1) != DATA:
            raise ConnectionError("the other end refused this sync's certificate")
        tls.settimeout(READ_TIMEOUT)
        return cast(BinaryIO, tls.makefile("rwb"))  # which keeps the socket open


def send(stream: BinaryIO, kind: bytes, data: bytes = b"") -> None:
    stream.write(kind + len(data).to_bytes(4))
    stream.write(data)
    stream.flush()


def take(stream: BinaryIO) -> tuple[bytes, bytes]:
    head = stream.read(5)
    length = int.from_bytes(head[1:])
    if len(head) < 5 or length > MAX_FRAME_BYTES or len(data := stream.read(length)) < length:
        raise ConnectionError("the connection was cut")
    return head[:1], data


def _connect(peer: Peer) -> BinaryIO:
    connection = socket.create_connection((peer.address, peer.port), HANDSHAKE_DEADLINE)
    return secure(connection, peer.credential, serving=False)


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
