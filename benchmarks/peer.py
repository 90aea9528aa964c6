"""`python -m benchmarks.peer`: sparkctl beside sparkrun, on the same nodes of the lab, turn and turn about.

Needs root, and a Python 3.12 for sparkrun (on the PATH, or in PEER_PYTHON). sparkrun runs only inside the lab.
"""

import argparse
import collections
import sys

from benchmarks import sparkrun
from benchmarks.timing import show, timed, to_first_token
from sparkctl.sim.standins import models
from tests.lab import hub, system
from tests.lab.cluster import USUAL_ACCOUNT, Lab
from tests.lab.prepare import prepare
from tests.lab.supplies import Supplies
from tests.support.owner import SPARKCTL, Owner
from tests.support.profiles import IMAGES, small

MODEL = "example/small"


class Sparkctl:
    name = "sparkctl"

    def __init__(self, owner, profile):
        self.env = owner.env
        program = [*SPARKCTL, "--home", owner.home]
        self.up, self.status, self.down = [*program, "up", profile], [*program, "status"], [*program, "down"]


def equip(lab):
    """As `sparkctl setup` or sparkrun's wizard would leave a node."""
    for node in lab.sparks:
        node.sudo("full")
        node.linger(True)
        models.write_hub_model(node.home / ".cache/huggingface/hub", MODEL, {"gib": 20})
        system.give_to(USUAL_ACCOUNT, node.home)


def compare(lab, title, tools, trials, before=lambda: None):
    """The first round warms each tool's connections and caches, and is not counted."""
    times = collections.defaultdict(list)
    for trial in range(trials + 1):
        for tool in tools:
            before()
            token, returned = to_first_token(tool.up, tool.env, lab.sparks[0].address, MODEL)
            taken = {"first token": token, "returns": returned}
            taken |= {"status": timed(tool.status, tool.env), "stop": timed(tool.down, tool.env)}
            for what, seconds in taken.items() if trial else ():
                times[what, tool.name].append(seconds)
    for (what, name), seconds in sorted(times.items()):
        show(f"{title}, {what}, {name}", seconds)


def in_the_lab(options):
    # One user on every node, which sparkrun needs.
    with Lab(Supplies.make(), accounts={}) as lab:
        for nodes in options.nodes:
            equip(lab.grow(nodes))
            owner = Owner(lab, nodes)
            llm = small("vllm", nodes=nodes, model=MODEL, args=["--gpu-memory-utilization", "0.8"])
            owner.profile("native", llm=llm)
            owner.profile("docker", llm=llm | {"build": {"image": IMAGES["vllm"]}})
            peers = [] if options.alone else [sparkrun.Sparkrun(lab, nodes, IMAGES["vllm"], MODEL)]
            logins = len(lab.sparks[-1].record("login"))
            if nodes == 2:
                native = [Sparkctl(owner, "native")]
                compare(lab, "native, 2 nodes", native, options.trials)
                print(f"logins to a node in all of those: {len(lab.sparks[-1].record('login')) - logins}")
                compare(lab, "native, 2 nodes, no daemon yet", native, options.trials, lab.stop_daemon)
            compare(lab, f"Docker, {nodes} nodes", [Sparkctl(owner, "docker"), *peers], options.trials)
        owner.leave()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=5)
    parser.add_argument("--nodes", type=int, nargs="+", choices=(2, 4), default=(2, 4))
    parser.add_argument("--alone", action="store_true", help="without sparkrun")
    options = parser.parse_args()
    if hub.folder():
        return in_the_lab(options)
    prepare()
    if not options.alone:
        sparkrun.PIECE.ensure()
    with hub.started(["benchmarks.peer", *sys.argv[1:]]) as process:
        return process.wait()


if __name__ == "__main__":
    sys.exit(main())
