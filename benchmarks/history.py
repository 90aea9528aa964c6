"""Commands on a new cluster, beside one with 1,000 releases, 100,000 events and a rank log of 1 GiB."""

import time

from benchmarks.places import command, daemon_of, simulated
from benchmarks.timing import in_turns, megabytes, timed
from sparkctl.store.records import Event
from sparkctl.store.store import Store
from tests.support.history import release

TRIALS = 21
COMMANDS = ("status", "releases", "events", "logs")


def age(owner):
    """After `up`, which would prune the releases."""
    store = Store(owner.home / "state/state.db")
    with store.transaction():
        for number in range(1000):
            store.releases.add(release(number))
        for _ in range(100_000):
            store.add_event(Event(time.time(), "ready", "spark-a", "qwen", "ready in 46s"))
    (log,) = owner["spark-a"].home.glob(".local/state/sparkctl-node/ranks/*/log")
    with log.open("ab") as file:
        for _ in range(1024):
            file.write((b"x" * 127 + b"\n") * 8192)


def main():
    with simulated(2) as new, simulated(2) as old:
        for owner in (new, old):
            owner.run("up", "qwen-tp2")
            owner.run("daemon", "stop")
        age(old)
        print(
            "with no daemon yet, status:",
            *(f"{timed(command(one, 'status'), one.env):.2f} s" for one in (new, old)),
        )
        for word in COMMANDS:
            medians = in_turns({owner: (command(owner, word), owner.env) for owner in (new, old)}, TRIALS)
            print(f"{word}: {medians[new] * 1000:.0f} ms new, {medians[old] * 1000:.0f} ms with history")
        print("the daemon:", *(f"{megabytes(daemon_of(owner)):.0f} MB" for owner in (new, old)))


if __name__ == "__main__":
    main()
