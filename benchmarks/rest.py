"""Four nodes of the lab: how long preflight takes, and what sparkctl uses while a model sits idle."""

import contextlib
import time
from pathlib import Path

import psutil

from benchmarks.places import by_role, command, daemon_of, enter_the_hub, in_the_lab
from benchmarks.timing import megabytes, seconds, show, timed
from tests.support.owner import DIRECT
from tests.support.profiles import small
from tests.support.screen import Terminal

TRIALS = 7
# Long enough to hold the probe that an idle model gets once a minute.
WATCHED_FOR = 60
METRICS_PORT = 9477


def on_the_head(owner):
    """sparkctl's processes there, by role."""
    namespace = (owner.sparks[0].path("/proc") / "1/ns/pid").readlink()
    inside = []
    for process in psutil.process_iter():
        with contextlib.suppress(OSError):
            inside += [process] * (Path(f"/proc/{process.pid}/ns/pid").readlink() == namespace)
    found = by_role(inside)
    return found | {"the keeper's `docker logs`": found["keeper"].children()[0]}


def cpu_seconds(process):
    """Its own, and that of the tools which it has run."""
    return sum(process.cpu_times()[:4])


def watch(title, processes):
    before = {role: cpu_seconds(process) for role, process in processes.items()}
    time.sleep(WATCHED_FOR)
    rows = {
        role: (
            megabytes(one),
            one.memory_full_info().uss / 1e6,
            (cpu_seconds(one) - before[role]) / WATCHED_FOR,
        )
        for role, one in processes.items()
    }
    rows["the node in all"] = tuple(
        map(sum, zip(*(rows[role] for role in rows if role != "daemon"), strict=True))
    )
    for role, (resident, own, share) in rows.items():
        print(
            f"{title}, {role}: {resident:.1f} MB resident, {own:.1f} MB its own, {share:.2%} of a core",
            flush=True,
        )


def main():
    enter_the_hub("benchmarks.rest")
    with in_the_lab(4) as owner:
        owner.profile("it", llm=small("vllm", nodes=4, in_docker=True))
        preflight = command(owner, "preflight", "it")
        show("preflight", [timed(preflight, owner.env) for _ in range(TRIALS + 1)][1:])
        owner.run("up", "it")
        processes = {"daemon": daemon_of(owner), **on_the_head(owner)}
        watch("at rest", processes)

        owner.configure(metrics={"listen": METRICS_PORT}, notify=["json://127.0.0.1:9/unused"])
        owner.run("status")
        time.sleep(10)  # past the one check of the receiver's URL
        watch("with metrics and notify", processes)
        scrape = seconds(lambda: DIRECT.open(f"http://127.0.0.1:{METRICS_PORT}/metrics").read())
        print(f"a scrape: {scrape:.2f} s")
        with Terminal(owner, "top") as top:
            top.shows("MHz")
            watch("with top open", processes)
        print("logins to each node:", *(len(node.record("login")) for node in owner.sparks))


if __name__ == "__main__":
    main()
