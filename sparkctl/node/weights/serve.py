"""Gives other nodes the files, images and downloads that were offered, and nothing else, until the agent ends."""

import contextlib
import json
import socket
import threading
from collections.abc import Iterator
from pathlib import Path

from sparkctl.node import host
from sparkctl.node.weights import hub, images, streams, tunnel
from sparkctl.wire.weights import Hub, Offer, Peer

# Four streams for each of fifteen nodes. Strangers cannot make it start more threads than that.
MAX_CONNECTIONS = 64


class Server:
    def __init__(self, address: str, credential: str) -> None:
        self.offered: set[tuple[str, str]] = set()
        self.downloads: dict[str, tuple[Hub, int]] = {}
        self._listener = socket.create_server((address, 0))
        self._places = threading.Semaphore(MAX_CONNECTIONS)
        self.peer = Peer(address, self._listener.getsockname()[1], credential)
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self) -> None:
        while self._places.acquire():
            connection, _ = self._listener.accept()
            threading.Thread(target=self._answer, args=(connection,), daemon=True).start()

    def _answer(self, connection: socket.socket) -> None:
        with contextlib.ExitStack() as stack:
            stack.callback(self._places.release)
            stack.enter_context(contextlib.suppress(OSError))  # the other end sees it too, and reports it
            stream = stack.enter_context(tunnel.secure(connection, self.peer.credential, serving=True))
            wanted = json.loads(bytes(next(tunnel.frames(stream))[1]))
            try:
                for chunk in self._read(*wanted):
                    tunnel.send(stream, tunnel.DATA, chunk)
            except (host.NodeError, OSError) as error:
                tunnel.send(stream, tunnel.ERROR, str(error).encode(errors="replace"))
            else:
                tunnel.send(stream, tunnel.END)

    def _read(self, kind: str, name: str, offset: int) -> Iterator[streams.Chunk]:
        if name in self.downloads:
            source, size = self.downloads[name]
            return hub.read(source, name, offset, size)
        if (kind, name) not in self.offered:
            raise host.NodeError(f"{name} was not offered")
        return images.save(name) if kind == "image" else streams.read(Path(name), offset)


_servers: dict[tuple[str, str], Server] = {}
_offering = threading.Lock()


def offer(request: Offer) -> Peer:
    with _offering:
        if (key := (request.address, request.credential)) not in _servers:
            _servers[key] = Server(*key)
        server = _servers[key]
        server.offered |= {("file", path) for path in request.paths}
        server.offered |= {("image", name) for name in request.images}
        if request.hub:
            server.downloads |= {url: (request.hub, size) for url, size in request.downloads.items()}
    return server.peer
