"""Connects to the nodes for `verify`, which runs without the daemon."""

from collections.abc import Callable, Coroutine

from sparkctl.cli.output.bars import showing_bytes
from sparkctl.config.files import load_cluster
from sparkctl.documents import Document
from sparkctl.home import Home
from sparkctl.setup.session import AttendedSession, owners_access
from sparkctl.weights.items import Item, items_of
from sparkctl.weights.session import TransferSession

Work = Callable[[TransferSession, list[Item]], Coroutine[None, None, Document]]


def run_on_nodes(home: Home, profile: str, work: Work) -> Document:
    cluster = load_cluster(home)
    items, access = items_of(home, cluster, profile), owners_access(home, cluster.ssh_config)
    with AttendedSession(cluster.nodes, access) as attended, showing_bytes() as display:
        return attended.run(work(TransferSession(attended.fleet, display), items))
