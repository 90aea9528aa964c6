"""What a profile's ranks would be given, on invented nodes that have its model."""

from sparkctl.config.cluster import MAX_NODES, Cluster
from sparkctl.config.files import load_profile
from sparkctl.plan.needs import needs_of
from sparkctl.plan.ranks import plan_group
from sparkctl.plan.resolve import resolve
from sparkctl.wire.artifacts import Artifact
from tests.support.facts import facts

SNAPSHOT = "/hub/snapshot"
CLUSTER = Cluster.model_validate({"nodes": [f"spark-{number}" for number in range(1, MAX_NODES + 1)]})


def ranks_of(home, name, *settings):
    release = resolve(load_profile(home, name, settings), CLUSTER)
    [placed] = release.workloads
    model = needs_of(placed, 0, facts().login).model
    found = {model.key: Artifact(SNAPSHOT, files=(SNAPSHOT,))} if model and model.kind == "hub-model" else {}
    nodes = {node: facts(number, artifacts=found) for number, node in enumerate(placed.node_names, 1)}
    return [rank for group in release.groups() for rank in plan_group(group, nodes, "cluster", 1)]
