"""A store that has been in use for a long time, and what a daemon asks of it every day."""

from sparkctl.config.cluster import Node
from sparkctl.config.workload import Workload
from sparkctl.plan.release import PlacedWorkload, Release
from sparkctl.store.records import Event, Launch, Layer, Operation
from sparkctl.store.store import KEPT_LAUNCHES, Store


def release(number):
    settings = Workload(engine="flare", model="~/cores/qwen", args=[f"--seed={number:04}"])
    nodes = (Node(name="spark-a"), Node(name="spark-b"))
    return Release(profile="qwen", workloads=(PlacedWorkload(name="qwen", settings=settings, nodes=nodes),))


def store_with(path, releases, events):
    store = Store(path)
    with store.transaction():
        for number in range(1, releases + 1):
            store.change_layers({"profile": Layer(store.releases.add(release(number)))})
        for number in range(1, min(releases, KEPT_LAUNCHES) + 1):
            store.save(Operation("up", layers={"profile": Layer(number)}, phase="done"))
            store.save_log(
                store.save(Launch("qwen", "qwen", "", number, number, phase="over")).id, 0, ["x" * 99] * 200
            )
        for number in range(events):
            store.add_event(
                Event(number, "ready", "spark-a", "qwen", "ready in 46s at http://192.0.2.1:8000")
            )
    store._db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    return store


def turn(store):
    store.operations.unfinished()
    store.live_launches()
    store.last_launch("qwen")
    store.releases.entry(store.layers["profile"].release)
    store.results.verdicts(store.layers["profile"].release, "qwen")
