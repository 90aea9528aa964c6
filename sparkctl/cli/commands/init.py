"""`init`."""

import contextlib
import os
from collections.abc import Sequence
from typing import TYPE_CHECKING

import click

from sparkctl.cli.options import GlobalOptions, flag, pass_options
from sparkctl.cli.output.fabric import TOPOLOGIES, drawing
from sparkctl.cli.output.prompts import attended, command_line, trusts_host
from sparkctl.cli.output.result import print_text_or_json
from sparkctl.cli.output.terminal import print_table, say
from sparkctl.documents import Document
from sparkctl.errors import ConfigError, Refused

if TYPE_CHECKING:
    from sparkctl.setup.discovery import DiscoveredNode


@click.command()
@click.argument("hosts", metavar="HOST...", nargs=-1, required=True)
@flag(
    "--add", help="Add these hosts to cluster.yaml. The rest of the file, with its comments, stays as it is."
)
@click.option(
    "--ssh-config",
    "-F",
    type=click.Path(exists=True, dir_okay=False),
    help="As `ssh -F`. By default, your own SSH configuration.",
)
@pass_options
def init(cli: GlobalOptions, hosts: tuple[str, ...], add: bool, ssh_config: str | None) -> None:
    """Look at the nodes and their cables, and write cluster.yaml and some first profiles. Nothing is overwritten.

    A HOST is whatever `ssh` takes, or `local` for this machine. The first one gets rank 0.

    \b
    Examples:
      sparkctl init spark-a ops@spark-b.local
      sparkctl init --add spark-c spark-d
    """
    from sparkctl.config.files import load_cluster
    from sparkctl.fabric.plan import make_plan
    from sparkctl.fabric.report import document_of
    from sparkctl.fabric.survey import take_survey
    from sparkctl.setup import report
    from sparkctl.setup.discovery import discover, fabric_of
    from sparkctl.setup.first_files import write_first_files
    from sparkctl.setup.growth import add_nodes
    from sparkctl.setup.hosts import nodes_for
    from sparkctl.setup.session import AttendedSession, owners_access

    home = cli.home
    ssh_config = ssh_config and os.path.abspath(ssh_config)
    cluster = load_cluster(home) if add or (home.cluster_file.exists() and not ssh_config) else None
    if cluster:
        if ssh_config and not (cluster.ssh_config and os.path.samefile(ssh_config, cluster.ssh_config)):
            raise ConfigError(
                f"all nodes share one SSH configuration; set `ssh_config: {ssh_config}` in {home.cluster_file}, "
                "and leave out -F"
            )
        ssh_config = cluster.ssh_config
    known = cluster.nodes if cluster and add else ()
    access = owners_access(home, ssh_config)
    survey, cables = None, None
    with AttendedSession(nodes_for(hosts, access, known), access) as session:
        session.log_in(trusts_host if attended() else None)
        found = discover(session, known)
        # The first files are worth having even where the cables cannot be read. `fabric` then says why.
        with contextlib.suppress(Refused):
            session.fleet.follow({one.node.name: one.node for one in found})
            survey = take_survey(session)
            if (order := survey.cabling(list(session.fleet)).order) and not add:
                found.sort(key=lambda one: order.index(one.node.name))
            cables = document_of(make_plan(session, [one.node.name for one in found], survey=survey))
    new = [one for one in found if one.node not in known]
    if not cli.json:
        for one in new:
            where = "this machine" if one.node.destination == "local" else "over SSH"
            say(f"{one.node.name} ({where}, as {one.account.user})")
            print_table(list(report.rows_of(one)), "  ")
        say("\n".join(["", *_about_the_cables(cables), ""]))

    def are_cabled(names: Sequence[str]) -> bool:
        return survey is not None and survey.cabling(names).topology != "none"

    lines = []
    if add and new:
        add_nodes(home, [one.node for one in new])
        lines.append(f"Added {', '.join(one.node.name for one in new)} to {home.cluster_file}")
    elif add:
        lines.append(f"{home.cluster_file} lists {', '.join(hosts)} already.")
    files = write_first_files(home, found, ssh_config, are_cabled)
    lines += [
        f"{'Wrote' if is_new else 'Kept '} {file}" for file, is_new in files.items() if is_new or not add
    ]
    steps = _next_steps(cli, found, cables)
    lines += [
        f"{'then' if place else 'next'}: `{command}` {why}" for place, (command, why) in enumerate(steps)
    ]
    document = {
        "nodes": [report.document_of(one) for one in found],
        "topology": fabric_of(found).topology,
        "fabric": cables,
        "added": [one.node.name for one in new if add],
        "written": [str(file) for file, is_new in files.items() if is_new],
        "kept": [str(file) for file, is_new in files.items() if not is_new],
        "next": steps[0][0],
    }
    print_text_or_json(cli, "\n".join(lines), document)


def _about_the_cables(cables: Document | None) -> list[str]:
    if cables is None:
        return ["The cables could not be read."]
    lines = [
        TOPOLOGIES[cables["topology"]],
        *(f"  {line}" for line in drawing(cables["topology"], cables["cables"])),
    ]
    if not cables["works"] and not cables["problems"]:
        lines.append("Not every rail has its address yet, and a model that spans the nodes needs that.")
    return [
        *lines,
        *(f"note: {one}" for one in cables["notes"]),
        *(f"problem: {one}" for one in cables["problems"]),
    ]


def _next_steps(
    cli: GlobalOptions, found: Sequence["DiscoveredNode"], cables: Document | None
) -> list[tuple[str, str]]:
    steps = []
    if cables is None or cables["problems"]:
        steps.append(
            (command_line(cli, "fabric"), "to check the cables again, if one model is to span the nodes")
        )
    elif not cables["works"]:
        steps.append(
            (command_line(cli, "fabric", "apply"), "to give the rails addresses; it shows its plan, and asks")
        )
    if unprepared := [one.node.name for one in found if one.needs_setup]:
        steps.append((command_line(cli, "setup"), f"to prepare {', '.join(unprepared)}"))
    return [*steps, (command_line(cli, "up", "hello"), "to see that launching works")]
