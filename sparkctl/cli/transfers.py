"""Connects to the nodes for `sync` and `verify`, which run without the daemon."""

import os
from collections.abc import Callable, Coroutine
from typing import TYPE_CHECKING

from sparkctl.cli.options import GlobalOptions
from sparkctl.documents import Document

if TYPE_CHECKING:
    from sparkctl.weights.crew import Crew
    from sparkctl.weights.items import Item


def on_the_nodes(
    cli: GlobalOptions, profile: str, work: Callable[["Crew", list["Item"]], Coroutine[None, None, Document]]
) -> Document:
    from sparkctl.cli.output.bars import showing_bytes
    from sparkctl.config.files import load_cluster
    from sparkctl.remote.ssh import Access
    from sparkctl.setup.visit import Visit
    from sparkctl.weights.crew import Crew
    from sparkctl.weights.items import items_of

    cluster = load_cluster(cli.home)
    items = items_of(cli.home, cluster, profile)
    access = Access(cli.home.daemon_key, cluster.ssh_config, os.environ.get("SSH_AUTH_SOCK"))
    with Visit(cluster.nodes, access) as visit, showing_bytes() as display:
        return visit.run(work(Crew(visit.fleet, display), items))
