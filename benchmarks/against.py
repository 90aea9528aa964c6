"""A warm Docker `up` on two nodes of the lab, in turns with an earlier commit's on the other two. Needs root."""

import argparse
import statistics
import subprocess

from benchmarks.peer import Sparkctl, compare, write_profiles
from benchmarks.places import enter_the_hub, in_the_lab


def owner_of(nodes, owner):
    """Each version has a home, a daemon and nodes of its own, so neither undoes what the other has cached."""
    other = owner.another_controller(owner.home.with_name(f"home-of-{nodes[0].name}"))
    other.sparks = nodes
    other.configure()
    return other


def check_out(commit, folder):
    folder.mkdir()
    archive = subprocess.check_output(["git", "archive", commit])
    subprocess.run(["tar", "--extract", "--directory", folder], input=archive, check=True)
    return str(folder)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commit", help="it runs on this environment's libraries")
    parser.add_argument("--trials", type=int, default=11)
    options = parser.parse_args()
    enter_the_hub("benchmarks.against")
    with in_the_lab(4) as owner:
        write_profiles(owner, 2)
        now, then = owner_of(owner.sparks[:2], owner), owner_of(owner.sparks[2:], owner)
        then.env = then.env | {"PYTHONPATH": check_out(options.commit, owner.cluster.folder / "earlier")}
        tools = [Sparkctl(now, "docker", "this tree"), Sparkctl(then, "docker", options.commit)]
        times = compare(owner, "Docker, 2 nodes", tools, options.trials)
    for what, by_tool in times.items():
        new, old = map(statistics.median, by_tool.values())
        print(f"{what}: {new - old:+.2f} s against {options.commit}")


if __name__ == "__main__":
    main()
