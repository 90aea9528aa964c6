"""`python -m benchmarks.startup`: `--help` and Tab, beside a Python that only imports click."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

TRIALS = 41
SPARKCTL = str(Path(sys.executable).with_name("sparkctl"))


def tab(line):
    asking = {"_SPARKCTL_COMPLETE": "bash_complete", "COMP_WORDS": line, "COMP_CWORD": str(line.count(" "))}
    return [SPARKCTL], asking


CASES = {
    "import click": ([sys.executable, "-c", "import click"], {}),
    "--help": ([SPARKCTL, "--help"], {}),
    "Tab for a profile": tab("sparkctl up "),
    "Tab for a workload": tab("sparkctl logs "),
    "Tab for a node": tab("sparkctl setup "),
    "Tab for a check": tab("sparkctl up --skip "),
}


def seconds(argv, env):
    began = time.perf_counter()
    subprocess.run(argv, env=os.environ | env, stdout=subprocess.DEVNULL, check=True)
    return time.perf_counter() - began


def main():
    with tempfile.TemporaryDirectory() as home:
        Path(home, "cluster.yaml").write_text("nodes: [spark-a, spark-b]\n")
        os.environ["SPARKCTL_HOME"] = home
        # An installed copy has its bytecode, as click does.
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        # In turns, so that a change in the machine's load falls on all alike.
        rounds = [[seconds(*case) for case in CASES.values()] for _ in range(TRIALS)]
    medians = [statistics.median(column) for column in zip(*rounds, strict=True)]
    for name, median in zip(CASES, medians, strict=True):
        print(f"{name:20} {median * 1000:4.0f} ms  {median / medians[0]:.2f} times")


if __name__ == "__main__":
    main()
