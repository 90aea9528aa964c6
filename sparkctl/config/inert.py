"""Settings that are read and checked but that nothing acts on. An owner must not rely on them unawares."""

from sparkctl.config.cluster import Cluster
from sparkctl.config.profile import Profile

IN_CLUSTER = {"base", "kernel_min_free", "guard", "gateway", "notify"}
IN_PROFILE = {"known_good_after", "guard"}
IN_WORKLOAD = {"recovery", "api"}


def inert_settings(cluster: Cluster | None, profile: Profile) -> list[str]:
    names = profile.model_fields_set & IN_PROFILE
    for workload in profile.workloads.values():
        names |= workload.model_fields_set & IN_WORKLOAD
    if cluster:
        names |= cluster.model_fields_set & IN_CLUSTER
        names |= {"guard" for node in cluster.nodes if node.guard}
    return [f"this version accepts but does not act on: {', '.join(sorted(names))}"] if names else []
