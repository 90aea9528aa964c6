"""Reads cluster.yaml, keeps its last valid version, and keeps the list of nodes in step with it."""

from sparkctl.cluster.nodes import Nodes
from sparkctl.config.cluster import Cluster
from sparkctl.config.files import load_cluster
from sparkctl.errors import ConfigError
from sparkctl.home import Home
from sparkctl.store.goals import Goals
from sparkctl.tasks import Changes


class ConfigSource:
    def __init__(self, home: Home, goals: Goals, nodes: Nodes, changes: Changes) -> None:
        self._home, self._goals, self._store = home, goals, goals.store
        self._nodes, self._changes = nodes, changes
        self.current = Cluster.model_construct(nodes=())
        self.reloaded = Changes()

    def read(self) -> Cluster:
        cluster = load_cluster(self._home)
        if cluster.model_dump(mode="json") != self._store.get("cluster"):
            self._store.put_if_possible("cluster", cluster.model_dump(mode="json"))
        self._apply(cluster)
        return cluster

    def read_or_last_valid(self) -> str | None:
        """Read the file. If it is invalid, use the last valid version and return a warning.

        This lets `down` and `status` work while the file has a typo.
        """
        try:
            self.read()
        except ConfigError as error:
            if (stored := self._store.get("cluster")) is None:
                raise
            try:
                self._apply(Cluster.model_validate(stored))
            except ValueError:  # an older version stored `gateway` without checking it
                self._apply(Cluster.model_validate(stored | {"gateway": None}))
            return f"using the last cluster.yaml that could be read: {error}"
        return None

    def _apply(self, cluster: Cluster) -> None:
        nodes = {node.name: node for node in cluster.nodes}
        # A node that has left the file must still have its ranks stopped.
        for placed in self._goals.running_or_wanted():
            nodes |= {node.name: node for node in placed.nodes if node.name not in nodes}
        if cluster.gateway != self.current.gateway:
            self._changes.announce()
        self.current, self._nodes.access.ssh_config = cluster, cluster.ssh_config
        self._nodes.follow(nodes)
        self.reloaded.announce()
