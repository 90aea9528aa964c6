"""sparkctl's share of a start, a switch and a recovery of real vLLM on two simulated Sparks, against doing it by hand.

A load on a CPU varies by more than sparkctl adds. So beside the whole time, this takes the time until the last rank's
process exists, after which both ways run the same program, and the time from the first token until `up` returns.
"""

import argparse
import contextlib
import json
import os
import signal
import statistics
import subprocess
import sys
import time
from pathlib import Path

import psutil

from benchmarks.places import command, errors_as_messages, simulated
from benchmarks.timing import answers
from tests.engines import namespaces, processes
from tests.engines.pieces import gpt2, vllm
from tests.engines.settings import KV_BYTES, PATIENCE
from tests.engines.test_vllm import gpt2 as workload
from tests.engines.test_vllm import is_server
from tests.support.waiting import wait_until

TARGET = 2.0


def now():
    return time.clock_gettime(time.CLOCK_BOOTTIME)


def born(process):
    ticks = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()[19]
    return int(ticks) / os.sysconf("SC_CLK_TCK")


def server_on(spark):
    with contextlib.suppress(psutil.NoSuchProcess):
        return min(filter(is_server, processes.on(spark)), key=born, default=None)


class WithSparkctl:
    name = "sparkctl"

    def __init__(self, owner):
        self.owner = owner

    def _type(self, *words):
        argv = command(self.owner, *words)
        return subprocess.Popen(
            argv, env=self.owner.env, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        )

    def start(self):
        return self._type("up", "first")

    def switch(self):
        return self._type("up", "second")

    def recover(self):
        server_on(self.owner.sparks[1]).kill()

    def stop(self):
        self.owner.until("ready")
        self.owner.run("down")


class ByHand:
    """Runs the very commands that sparkctl last gave the nodes. It needs no SSH, checks nothing and never hesitates."""

    name = "by hand"

    def __init__(self, owner):
        self.owner, self.ranks = owner, []

    def start(self):
        self.ranks = []
        for spark in self.owner.sparks:
            specs = spark.home.glob(".local/state/sparkctl-node/ranks/*/spec.json")
            spec = json.loads(max(specs, key=os.path.getmtime).read_text())
            quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
            self.ranks.append(
                subprocess.Popen(
                    spec["argv"], env=spec["env"], cwd=spec["cwd"], start_new_session=True, **quiet
                )
            )

    def switch(self):
        for rank in self.ranks:
            os.killpg(rank.pid, signal.SIGTERM)
        for rank in self.ranks:
            with contextlib.suppress(subprocess.TimeoutExpired):
                rank.wait(15)
        self.recover()

    def recover(self):
        self.stop()
        self.start()

    def stop(self):
        for rank in self.ranks:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(rank.pid, signal.SIGKILL)
            rank.wait()


def measure(owner, action):
    """Returns the seconds until the new ranks exist, until the first token, and from then until the command returns."""
    old, began = [server_on(spark) for spark in owner.sparks], now()
    typed = action()

    def new_servers():
        time.sleep(1)  # looking at every process would slow what is measured
        servers = [server_on(spark) for spark in owner.sparks]
        return all(server and server not in old for server in servers) and servers

    launched = max(map(born, wait_until(new_servers, "the ranks", PATIENCE)))
    wait_until(lambda: answers(owner.sparks[0].address, None), "a token", PATIENCE)
    token = now()
    if typed and typed.wait(PATIENCE):
        sys.exit(f"{typed.args} failed")
    return launched - began, token - began, now() - token


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=1)
    options = parser.parse_args()
    if not namespaces.are_entered():
        with errors_as_messages():
            vllm.PIECE.ensure()
            gpt2.PIECE.ensure()
        argv = namespaces.command([sys.executable, "-m", __spec__.name, *sys.argv[1:]])
        os.execvp(argv[0], argv)
    with simulated(2) as owner:
        for name, size in (("first", KV_BYTES), ("second", 2 * KV_BYTES)):
            owner.profile(name, gpt2=workload(size, api_key_file=None))
        tools, times = (WithSparkctl(owner), ByHand(owner)), {}
        measure(owner, tools[0].start)  # compiles the kernels
        tools[0].stop()
        for tool in tools * options.trials:
            for what in ("start", "switch", "recover"):
                times.setdefault((what, tool.name), []).append(measure(owner, getattr(tool, what)))
            tool.stop()
    for what in ("start", "switch", "recover"):
        ours, theirs = (
            [statistics.median(one) for one in zip(*times[what, tool.name], strict=True)] for tool in tools
        )
        share = ours[0] - theirs[0] + ours[2]
        print(
            f"{what}: the ranks exist after {ours[0]:.2f} s (by hand {theirs[0]:.2f} s), the first token comes after "
            f"{ours[1]:.1f} s ({theirs[1]:.1f} s), and the command returns {ours[2]:.2f} s later; "
            f"sparkctl's share is {share:.2f} s, which {'meets' if share < TARGET else 'misses'} the target"
        )


if __name__ == "__main__":
    main()
