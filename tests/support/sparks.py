"""Simulated Sparks for one test."""

import contextlib
import os
import zipfile

from sparkctl.remote import bundle
from sparkctl.sim.cluster import SimCluster

NODE_STATE = ".local/state/sparkctl-node"
# By its name, as the first Spark to get it has compiled it. That spares each later one most of a second.
_compiled_agent = {}


@contextlib.contextmanager
def simulated(tmp_path, nodes, **options):
    with SimCluster.start(tmp_path / "two words", nodes, owner_pid=os.getpid(), **options) as cluster:
        for spark in cluster.sparks:
            for name, content in _compiled_agent.items():
                (spark.home / NODE_STATE).mkdir(0o700, parents=True, exist_ok=True)
                (spark.home / NODE_STATE / name).write_bytes(content)
        yield cluster
        file = cluster.sparks[0].home / NODE_STATE / bundle.archive_name()
        if not _compiled_agent and zipfile.is_zipfile(file):
            _compiled_agent[file.name] = file.read_bytes()
