"""`--help`, `status` and Tab, beside a Python that only imports click. A model runs on two simulated Sparks."""

import sys

from benchmarks.places import SPARKCTL, simulated
from benchmarks.timing import in_turns

TRIALS = 41


def tab(line):
    asking = {"_SPARKCTL_COMPLETE": "bash_complete", "COMP_WORDS": line, "COMP_CWORD": str(line.count(" "))}
    return [SPARKCTL], asking


CASES = {
    "import click": ([sys.executable, "-c", "import click"], {}),
    "--help": ([SPARKCTL, "--help"], {}),
    "status": ([SPARKCTL, "status"], {}),
    "Tab for a profile": tab("sparkctl up "),
    "Tab for a workload": tab("sparkctl logs "),
    "Tab for a node": tab("sparkctl setup "),
    "Tab for a check": tab("sparkctl up --skip "),
}


def main():
    with simulated(2) as owner:
        owner.run("up", "qwen-tp2")
        env = owner.env | {"SPARKCTL_HOME": str(owner.home)}
        medians = in_turns({name: (argv, env | more) for name, (argv, more) in CASES.items()}, TRIALS)
    for name, median in medians.items():
        print(f"{name:20} {median * 1000:4.0f} ms  {median / medians['import click']:.2f} times")


if __name__ == "__main__":
    main()
