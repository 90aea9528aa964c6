"""Downloads a model's files from the Hub onto this node's disk."""

import functools
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from sparkctl.node import host, weights
from sparkctl.node.weights import hub, receive
from sparkctl.wire.hub import Download, Downloaded, HubFailure
from sparkctl.wire.weights import STREAMS, File, Written


class _Stopped(Exception):
    """Another file has failed."""


def download(request: Download) -> Downloaded:
    written: dict[str, Written] = {}
    failures: list[HubFailure] = []
    stop = threading.Event()

    def read(file: File, offset: int) -> Iterator[bytes]:
        url = hub.url_of(request.hub, request.target, file)
        for chunk in hub.read(request.hub, url, offset, file.size, stop):
            if stop.is_set():
                raise _Stopped
            yield chunk

    def one(file: File) -> None:
        try:
            if not stop.is_set():
                written[file.name] = receive.write_file(request.target, file, functools.partial(read, file))
        except _Stopped:
            pass
        except (host.NodeError, OSError) as error:
            is_final = not isinstance(error, hub.HubError) or error.failure.is_final
            failures.append(HubFailure(f"{file.name}: {error}", is_final))
            stop.set()

    with weights.outliving_the_connection(), ThreadPoolExecutor(STREAMS) as pool:
        # The largest first, so that none is left running alone at the end.
        list(pool.map(one, sorted(request.files, key=lambda file: -file.size)))
    return Downloaded(written, next(iter(failures), None))
