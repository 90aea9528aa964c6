"""A stand-in for ggml-rpc-server. The lab compares it with the real one."""

import select
from contextlib import suppress

from ..hardware import Hardware
from . import flags
from .group import Link, PeerLost, listen
from .rank import Failure, Rank

OUT_OF_MEMORY = "CUDA error: out of memory"
HELLO = "hello"
# The real one exits with 0 when it refuses a flag or cannot bind.
DIALECT = flags.LLAMA._replace(unknown="error: unknown argument: {flag}", exit_code=0)
WORKER_FLAGS: flags.Table = {
    "-H --host": str,
    "-p --port": flags.port,
    "-t --threads": int,
    "-d --device": str,
    "-c --cache": None,
}


def rpc_server(hardware: Hardware, words: list[str]) -> None:
    # It is told no rank, so the record takes its Spark's place in the alphabet, and at least 1.
    place = ord(hardware.read()["name"][-1]) - ord("a")
    rank = Rank(hardware, "ggml-rpc-server", max(1, place))
    rank.run(lambda: _work(rank, words))


def _work(rank: Rank, words: list[str]) -> None:
    options, _ = flags.parse("ggml-rpc-server", DIALECT, WORKER_FLAGS, words)
    host, port = options.get("--host", "127.0.0.1"), options.get("--port", 50052)
    rank.wait_if_silent()
    rank.open_gpu()
    race = rank.spend_fault("race")
    if host != "127.0.0.1":
        rank.log(f"WARNING: Host ('{host}') is != '127.0.0.1'")
    rank.log(f"Starting RPC server v10.0.2\n  endpoint       : {host}:{port}")  # before it has the port
    try:
        listeners = listen(rank, host, port)
    except OSError:
        raise Failure("Failed to create server socket", 0) from None
    for listener in listeners:
        listener.listen(1)  # so while it has a client, the third caller's connect times out
    rank.ready()
    while True:  # one client at a time, like the real one
        link = Link(select.select(listeners, [], [])[0][0].accept()[0])
        rank.log("Accepted client connection")
        with suppress(PeerLost):
            while True:
                question = link.receive()
                if race is not None and question != HELLO:
                    raise Failure("recv failed")
                link.send(_answer(rank, question))
        link.close()
        rank.give_back()
        rank.log("Client connection closed")


def _answer(rank: Rank, question: object) -> object:
    rank.wait_if_hung()
    if isinstance(question, dict):
        try:
            rank.load_weights(question["load"], [], OUT_OF_MEMORY)
        except Failure as failure:
            rank.log(failure.message)
            return "alloc_tensor_range: failed to allocate RPC0 buffer"
    return rank.available() if question == "available" else None
