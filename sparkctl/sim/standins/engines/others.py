"""Simple stand-ins for the engines that run through `command`: TensorRT-LLM, TensorFold and VeloGB10."""

import re
import select
import time
from contextlib import suppress
from typing import NoReturn

from ..hardware import Hardware
from . import flags, weights
from .api import Api, read_key_file
from .group import Group, Link, PeerLost, dial, listen
from .llama import Workers
from .llama_rpc import OUT_OF_MEMORY
from .rank import Failure, Rank
from .traits import Traits

TENSORRT_FLAGS: flags.Table = {
    "--port": flags.port,
    **flags.each(flags.count, "--tp_size --max_num_tokens --max_batch_size"),
    **flags.each(str, "--backend --extra_llm_api_options --host"),
}
TENSORFOLD_FLAGS: flags.Table = {
    "--port": flags.port,
    "--metrics-open": None,
    **flags.each(flags.count, "--context --parallel"),
    **flags.each(str, "--host --name --api-key-file"),
}
VELO_FLAGS: flags.Table = {
    "--port": flags.port,
    "--model-dir": str,
    "--nodes": lambda text: [flags.endpoint(part) for part in text.split(",")],
    **flags.each(flags.count, "--max-seq-len --max-batch --tp"),
    **flags.each(None, "--node --server"),
}


def tensorrt(hardware: Hardware, words: list[str]) -> None:
    """`mpirun`, which reaches each further host of `-H` through that host's sshd."""
    rank = Rank(hardware, "trtllm", 0)

    def run() -> None:
        hosts, command = (words[1].split(","), words[2:]) if words[:1] == ["-H"] else ([], words)
        if command[:2] != ["trtllm-llmapi-launch", "trtllm-serve"]:
            raise Failure("mpirun was unable to find the specified executable file")
        workers = _log_in(rank, hosts[1:])
        options, names = flags.parse("trtllm-serve", flags.ARGPARSE, TENSORRT_FLAGS, command[2:], 1)
        if not names:
            raise Failure("Error: Missing argument 'MODEL'.", 2)
        if (extra := options.get("--extra_llm_api_options")) and not rank.view.find(extra):
            raise Failure(f"FileNotFoundError: [Errno 2] No such file or directory: '{extra}'")
        model, size = weights.checkpoint(rank, names[0]), options.get("--tp_size", 1)
        try:
            workers.ask([model.size / size] * (workers.size - 1))
        except PeerLost:
            raise Failure("ORTE has lost communication with a remote daemon.") from None
        _load(rank, model, size)
        api = Api(rank, workers, names[0], None, options.get("--max_num_tokens", 8192))
        _serve(api, options.get("--host", "0.0.0.0"), options.get("--port", 8000))

    rank.run(run)


def _log_in(rank: Rank, hosts: list[str]) -> Workers:
    named = re.search(r"-p (\d+)", rank.env.get("OMPI_MCA_plm_rsh_args", ""))
    port, workers = int(named[1]) if named else 22, Workers(rank)
    for host in hosts:
        # Port 22 is the node's own sshd, outside the container, and is never tried here.
        if port == 22 or (link := dial(rank, host, port)) is None:
            raise Failure(f"ssh: connect to host {host} port {port}: Connection refused", 255)
        workers.add(link)
    return workers


def tensorrt_worker(hardware: Hardware, words: list[str]) -> None:
    """The sshd of NVIDIA's playbook, together with the rank that `mpirun` starts through it."""
    rank = Rank(hardware, "trtllm", 1)
    rank.run(lambda: _worker(rank, int(rank.env.get("SSH_PORT", 2233)), "Starting SSH"))


def tensorfold(hardware: Hardware, words: list[str]) -> None:
    rank = Rank(hardware, "tensorfold", 0)

    def run() -> None:
        options, names = flags.parse("tensorfold-native", flags.CLAP, TENSORFOLD_FLAGS, words, positionals=2)
        if len(names) != 2 or names[0] != "serve":
            raise Failure("usage: tensorfold-native serve MODEL_DIR", 2)
        key = read_key_file(rank, options.get("--api-key-file"))
        _load(rank, weights.checkpoint(rank, names[1]), 1)
        api = Api(rank, Group(rank), options.get("--name", names[1]), key, options.get("--context", 8192))
        _serve(api, options.get("--host", "127.0.0.1"), options.get("--port", 8080))

    rank.run(run)


class VeloApi(Api):
    def usual_traits(self) -> Traits:
        return super().usual_traits()._replace(ignores_schema=True, no_batching=True)


def velo(hardware: Hardware, words: list[str]) -> None:
    rank = Rank(hardware, "velo", 1 if "--node" in words else 0)

    def run() -> None:
        options, _ = flags.parse("gb10_inference", flags.CLAP, VELO_FLAGS, words)
        if refused := [name for name in rank.env if name.startswith("GB10_")]:
            raise Failure(f"error: {refused[0]} is set, and GB10_* variables are refused")
        if not rank.view.find("src/ptx"):
            raise Failure("error: src/ptx/ not found in the working directory")
        if "--node" in options:
            port = options.get("--port", 29500)
            _worker(rank, port, f"listening on 0.0.0.0:{port}")
        nodes = options.get("--nodes", [])
        if not {"--server", "--model-dir"} <= set(options) or options.get("--tp", 1) != len(nodes) + 1:
            raise Failure("error: give --node, or --server with --model-dir and a --tp that fits --nodes", 2)
        model = weights.checkpoint(rank, options["--model-dir"])
        workers = Workers(rank)
        for host, port in nodes:
            while (link := dial(rank, host, port)) is None:
                time.sleep(0.02)
            workers.add(link)
        try:
            workers.ask([model.size / workers.size] * len(nodes))
        except PeerLost:
            raise Failure("error: a node closed the connection") from None
        _load(rank, model, workers.size)
        api = VeloApi(rank, workers, options["--model-dir"], None, options.get("--max-seq-len", 8192))
        _serve(api, "0.0.0.0", options.get("--port", 9000))

    rank.run(run)


def _worker(rank: Rank, port: int, greeting: str) -> NoReturn:
    try:
        listeners = listen(rank, "0.0.0.0", port)
    except OSError as problem:
        raise Failure(f"error: {problem.strerror}") from None
    rank.open_gpu()
    rank.log(greeting)
    rank.ready()
    while True:
        link = Link(select.select(listeners, [], [])[0][0].accept()[0])
        with suppress(PeerLost):
            rank.load_weights(link.receive(), [], OUT_OF_MEMORY)
            while True:
                link.send("done")
                link.receive()
                rank.wait_if_hung()
        link.close()
        rank.give_back()


def _load(rank: Rank, model: weights.Model, ranks: int) -> None:
    rank.wait_if_silent()
    if rank.spend_fault("race") is not None:
        raise Failure("NCCL error: remote process exited or there was a network error")
    rank.open_gpu()
    rank.load_weights(model.size / ranks, model.files, OUT_OF_MEMORY)


def _serve(api: Api, host: str, port: int) -> NoReturn:
    api.serve(host, port)
    api.rank.log(f"listening on {host}:{port}")
    api.rank.ready()
    api.rank.idle()
