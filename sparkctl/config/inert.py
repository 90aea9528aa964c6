"""Settings that are read and checked but that nothing acts on. An owner must not rely on them unawares."""

from sparkctl.config.cluster import Cluster
from sparkctl.config.profile import Profile

IN_CLUSTER = {"gateway", "notify"}
IN_WORKLOAD = {"api"}


def inert_settings(cluster: Cluster | None, profile: Profile) -> list[str]:
    names = cluster.model_fields_set & IN_CLUSTER if cluster else set()
    for workload in profile.workloads.values():
        names |= workload.model_fields_set & IN_WORKLOAD
    return [f"this version accepts but does not act on: {', '.join(sorted(names))}"] if names else []
