"""Tries TCP to other nodes, which a firewall can stop while it lets ping and SSH through."""

import dataclasses
import errno
import socket
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from sparkctl.wire.system import TcpAttempt

# Long enough for a lost SYN to be sent again.
DEADLINE = 1.5
LISTENS_FOR = 10.0
TURNED_AWAY = (errno.EHOSTUNREACH, errno.EACCES, errno.EPERM)


def try_connections(tcp_attempts: Sequence[TcpAttempt]) -> tuple[TcpAttempt, ...]:
    with ThreadPoolExecutor(max_workers=32) as pool:
        return tuple(
            pool.map(lambda attempt: dataclasses.replace(attempt, answer=_answer(attempt)), tcp_attempts)
        )


def _answer(attempt: TcpAttempt) -> str:
    try:
        socket.create_connection((attempt.address, attempt.port), DEADLINE).close()
    except ConnectionRefusedError:
        return "refused"
    except TimeoutError:
        return "silence"
    except OSError as error:
        return "rejected" if error.errno in TURNED_AWAY else "unknown"
    return "accepted"


def listen(address: str) -> int:
    """Listen on a spare port. The kernel accepts the connections, and nothing is ever read."""
    server = socket.create_server((address, 0))
    closing = threading.Timer(LISTENS_FOR, server.close)
    closing.daemon = True
    closing.start()
    return int(server.getsockname()[1])
