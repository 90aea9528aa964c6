"""Connects to the nodes for `sync` and `verify`, which run without the daemon."""

import os
from collections.abc import Callable, Coroutine
from typing import TYPE_CHECKING

from sparkctl.cli.options import GlobalOptions
from sparkctl.documents import Document

if TYPE_CHECKING:
    from sparkctl.weights.items import Item
    from sparkctl.weights.session import TransferSession


def run_on_nodes(
    cli: GlobalOptions,
    profile: str,
    work: Callable[["TransferSession", list["Item"]], Coroutine[None, None, Document]],
) -> Document:
    from sparkctl.cli.output.bars import showing_bytes
    from sparkctl.config.files import load_cluster
    from sparkctl.remote.ssh import Access
    from sparkctl.setup.session import AttendedSession
    from sparkctl.weights.items import items_of
    from sparkctl.weights.session import TransferSession

    cluster = load_cluster(cli.home)
    items = items_of(cli.home, cluster, profile)
    access = Access(cli.home.daemon_key, cluster.ssh_config, os.environ.get("SSH_AUTH_SOCK"))
    with AttendedSession(cluster.nodes, access) as attended, showing_bytes() as display:
        return attended.run(work(TransferSession(attended.fleet, display), items))
