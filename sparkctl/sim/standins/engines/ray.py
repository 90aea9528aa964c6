"""A stand-in for `ray start` and `ray status`, through which the vLLM stand-in starts its other ranks."""

import json
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

from ..hardware import Hardware
from . import flags
from .group import REDIAL_SECONDS, Link, PeerLost
from .rank import Failure

PATIENCE_SECONDS = 60
FLAGS: flags.Table = {
    **flags.each(None, "--head --block --disable-usage-stats"),
    **flags.each(str, "--node-ip-address --include-dashboard"),
    **flags.each(int, "--num-gpus --num-cpus --object-store-memory"),
    "--port": flags.port,
    "--address": flags.endpoint,
}
BLOCKING = "This command will now block forever until terminated by a signal."
CARRIED_OVER = ("VLLM_", "NCCL_", "HF_")


def main(hardware: Hardware, words: list[str]) -> int:
    try:
        options, verb = flags.parse("ray", flags.ARGPARSE, FLAGS, words, positionals=1)
        if verb == ["status"]:
            print(f"Total Usage:\n 0.0/{_ask({'run': []})}.0 GPU")
        elif verb == ["start"] and {"--head", "--block"} <= options.keys():
            _lead((options["--node-ip-address"], options["--port"]))
        elif verb == ["start"] and "--block" in options:
            _work(options["--address"])
        else:
            raise Failure(f"ray: error: unrecognized arguments: {' '.join(words)}", 2)
    except Failure as failure:
        print(failure.message, file=sys.stderr)
        return failure.code
    return 0


def run_on_workers(commands: list[list[str]]) -> None:
    """Each gets the driver's variables over its own, as in vLLM, but for those that the file names."""
    file = Path(os.environ.get("VLLM_CONFIG_ROOT", ""), "ray_non_carry_over_env_vars.json")
    apart = ["VLLM_HOST_IP", *(json.loads(file.read_text()) if file.exists() else ())]
    env = {name: value for name, value in os.environ.items() if name.startswith(CARRIED_OVER)}
    if _ask({"run": commands, "env": {name: env[name] for name in env.keys() - apart}}) <= len(commands):
        raise Failure("ValueError: The number of required GPUs exceeds the total number of available GPUs")


def _ask(message: object) -> int:
    """The answer is the number of nodes."""
    try:
        link = Link(socket.create_connection(flags.endpoint(os.environ["RAY_ADDRESS"])))
        link.send(message)
        return int(link.receive())
    except (KeyError, OSError, PeerLost):
        raise Failure("ConnectionError: Could not find any running Ray instance.") from None


def _lead(address: tuple[str, int]) -> None:
    try:
        listener = socket.create_server(address)
    except OSError as error:
        raise Failure(f"Failed to start the grpc server: {error.strerror}") from None
    print(BLOCKING, flush=True)
    workers: list[Link] = []
    while True:
        link = Link(listener.accept()[0])
        if (message := link.receive()) == "join":
            workers.append(link)
            continue
        for worker, command in zip(workers, message["run"], strict=False):
            worker.send([command, message["env"]])
        link.send(len(workers) + 1)


def _work(head: tuple[str, int]) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while (connection := socket.socket()).connect_ex(head):
        connection.close()
        if time.monotonic() > deadline:
            raise Failure(f"ConnectionError: Failed to connect to GCS at {head[0]}:{head[1]}")
        time.sleep(5 * REDIAL_SECONDS)
    link = Link(connection)
    link.send("join")
    print(BLOCKING, flush=True)
    try:
        while True:
            command, env = link.receive()
            subprocess.Popen(command, env=os.environ | env)
    except PeerLost:
        raise Failure("Some Ray subprocesses exited unexpectedly:\n  raylet [exit code=1]") from None
