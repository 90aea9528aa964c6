"""sparkctl beside sparkrun, on the same nodes of the lab, turn and turn about.

Needs root. sparkrun needs Python 3.12, which micromamba fetches if this one is older.
"""

import argparse
import collections
import shlex
import statistics

from benchmarks import sparkrun
from benchmarks.places import MODEL, command, enter_the_hub, in_the_lab
from benchmarks.timing import show, timed, to_first_token
from sparkctl.node.files import is_locked
from tests.support.profiles import IMAGES, small
from tests.support.waiting import wait_until


class Sparkctl:
    def __init__(self, owner, profile, name="sparkctl"):
        self.name, self.env, self.head = name, owner.env, owner.sparks[0]
        self.up = command(owner, "up", profile)
        self.status, self.down = command(owner, "status"), command(owner, "down")


class Floor:
    """The very `docker run` that sparkctl last gave each node, at once, over open connections. It checks nothing."""

    name, status = "docker run alone", None

    def __init__(self, owner):
        self.env, self.head, self._owner = owner.env, owner.sparks[0], owner

    @property
    def up(self):
        return self._on_each(lambda node: node.record("docker_run")[-1]["argv"])

    @property
    def down(self):
        return self._on_each(lambda _: ["sh", "-c", "docker rm --force $(docker ps --quiet)"])

    def _on_each(self, words_for):
        master = ("-oControlMaster=auto", "-oControlPersist=600", "-oControlPath=/run/lab/floor-%C")
        ssh = ["ssh", "-F", str(self._owner.cluster.ssh_config), *master]
        lines = (shlex.join([*ssh, node.name, shlex.join(words_for(node))]) for node in self._owner.sparks)
        return ["sh", "-c", " & ".join([*lines, "wait"])]


def compare(owner, title, tools, trials, cold=False):
    """The first round warms each tool's connections and caches, and is not counted."""
    times = collections.defaultdict(lambda: collections.defaultdict(list))
    for trial in range(trials + 1):
        for tool in tools:
            if cold:
                owner.cluster.stop_daemon()
            settle(owner)
            token, returned = to_first_token(tool.up, tool.env, tool.head.address, MODEL)
            taken = {"first token": token, "returns": returned}
            taken |= {"status": timed(tool.status, tool.env)} if tool.status else {}
            taken |= {"stop": timed(tool.down, tool.env)}
            for what, seconds in taken.items() if trial else ():
                times[what][tool.name].append(seconds)
    for what, by_tool in times.items():
        for name, seconds in by_tool.items():
            show(f"{title}, {what}, {name}", seconds)
            if name != "sparkrun" and "sparkrun" in by_tool:
                print(
                    f"  {statistics.median(by_tool['sparkrun']) / statistics.median(seconds):.1f} times as fast"
                )
    return times


def settle(owner):
    """A guard stays a moment after its last rank, and each launch should have to start its own."""
    locks = [node.home / ".local/state/sparkctl-node/guard.lock" for node in owner.sparks]
    wait_until(lambda: not any(map(is_locked, locks)), "the guards to leave")


def write_profiles(owner, nodes):
    llm = small("vllm", nodes=nodes, model=MODEL, args=["--gpu-memory-utilization", "0.8"])
    owner.profile("native", llm=llm)
    owner.profile("docker", llm=llm | {"build": {"image": IMAGES["vllm"]}})


def measure(owner, options):
    lab, nodes = owner.cluster, len(owner.sparks)
    write_profiles(owner, nodes)
    if nodes == 2:
        native = [Sparkctl(owner, "native")]
        compare(owner, "native, 2 nodes", native, options.trials)
        print(f"logins to a node in all of those: {len(lab.sparks[-1].record('login'))}")
        compare(owner, "native, 2 nodes, no daemon yet", native, options.trials, cold=True)
    peers = [] if options.alone else [sparkrun.Sparkrun(lab, nodes, IMAGES["vllm"], MODEL)]
    compare(
        owner, f"Docker, {nodes} nodes", [Sparkctl(owner, "docker"), Floor(owner), *peers], options.trials
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=5)
    parser.add_argument("--nodes", type=int, nargs="+", choices=(2, 4), default=(2, 4))
    parser.add_argument("--alone", action="store_true", help="without sparkrun")
    options = parser.parse_args()
    enter_the_hub("benchmarks.peer", *([] if options.alone else [sparkrun.PIECE]))
    for nodes in options.nodes:
        with in_the_lab(nodes) as owner:
            measure(owner, options)


if __name__ == "__main__":
    main()
