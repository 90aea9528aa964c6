"""`status` of a model with 64 MiB of mods, in turns with one that has none. Each runs on two simulated Sparks."""

import random
import statistics

from benchmarks.places import command, daemon_of, simulated
from benchmarks.timing import cpu_clock, in_turns, megabytes, seconds
from sparkctl.client import Client
from sparkctl.cluster.mod_files import MAX_BYTES
from tests.support.profiles import small

COMMANDS = 21
REQUESTS = 300
FILES = 64


def write_mod(folder):
    folder.mkdir()
    (folder / "run.sh").write_text("true\n")
    for number in range(FILES):
        (folder / f"{number}.bin").write_bytes(random.randbytes(MAX_BYTES // FILES - 1))
    return str(folder)


def main():
    with simulated(2) as plain, simulated(2) as patched:
        workload = small("vllm", in_docker=True, nodes=2)
        plain.profile("it", llm=workload)
        build = workload["build"] | {"mods": [write_mod(patched.home / "large")]}
        patched.profile("it", llm=workload | {"build": build})
        owners = {"no mods": plain, "64 MiB of mods": patched}
        for owner in owners.values():
            owner.run("up", "it")

        commands = in_turns(
            {name: (command(one, "status"), one.env) for name, one in owners.items()}, COMMANDS
        )
        clocks = {name: cpu_clock(daemon_of(owner)) for name, owner in owners.items()}
        before = {name: clock() for name, clock in clocks.items()}
        clients = {name: Client(owner.home) for name, owner in owners.items()}
        rounds = [{name: seconds(client.status) for name, client in clients.items()} for _ in range(REQUESTS)]
        for name, owner in owners.items():
            request, cpu = statistics.median(one[name] for one in rounds), clocks[name]() - before[name]
            size = megabytes(daemon_of(owner))
            print(
                f"{name}: the command {commands[name] * 1000:.0f} ms, a request {request * 1000:.1f} ms, "
                f"the daemon's CPU for one {cpu / REQUESTS * 1000:.1f} ms, its size {size:.0f} MB"
            )


if __name__ == "__main__":
    main()
