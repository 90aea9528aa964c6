"""`init`."""

import os

import click

from sparkctl.cli.options import GlobalOptions, pass_options
from sparkctl.cli.output.prompts import attended, command_line, trusts_host
from sparkctl.cli.output.result import print_text_or_json
from sparkctl.cli.output.terminal import print_table, say


@click.command()
@click.argument("hosts", metavar="HOST...", nargs=-1, required=True)
@click.option(
    "--ssh-config",
    "-F",
    type=click.Path(exists=True, dir_okay=False),
    help="As `ssh -F`. By default, your own SSH configuration.",
)
@pass_options
def init(cli: GlobalOptions, hosts: tuple[str, ...], ssh_config: str | None) -> None:
    """Look at the nodes, and write cluster.yaml and some first profiles. Nothing is overwritten.

    A HOST is whatever `ssh` takes, or `local` for this machine. The first one gets rank 0.

    \b
    Example:
      sparkctl init spark-a ops@spark-b.local
    """
    from sparkctl.config.cluster import LOCAL
    from sparkctl.config.files import load_cluster
    from sparkctl.setup import report
    from sparkctl.setup.discovery import discover, fabric_of
    from sparkctl.setup.first_files import write_first_files
    from sparkctl.setup.hosts import nodes_for
    from sparkctl.setup.session import AttendedSession, owners_access

    home = cli.home
    if ssh_config:
        ssh_config = os.path.abspath(ssh_config)
    elif home.cluster_file.exists():
        ssh_config = load_cluster(home).ssh_config
    access = owners_access(home, ssh_config)
    with AttendedSession(nodes_for(hosts, access), access) as session:
        session.log_in(trusts_host if attended() else None)
        found = discover(session)
    if not cli.json:
        for one in found:
            where = "this machine" if one.node.destination == LOCAL else "over SSH"
            say(f"{one.node.name} ({where}, as {one.account.user})")
            print_table(list(report.rows_of(one)), "  ")
        say(f"\nFabric: {report.describe_fabric(found)}.\n")

    files = write_first_files(home, found, ssh_config)
    first_launch = command_line(cli, "up", "hello")
    unprepared = [one.node.name for one in found if one.needs_setup]
    following = command_line(cli, "setup") if unprepared else first_launch
    document = {
        "nodes": [report.document_of(one) for one in found],
        "topology": fabric_of(found).topology,
        "written": [str(file) for file, is_new in files.items() if is_new],
        "kept": [str(file) for file, is_new in files.items() if not is_new],
        "next": following,
    }
    lines = [f"{'Wrote' if is_new else 'Kept '} {file}" for file, is_new in files.items()]
    purpose = f" to prepare {', '.join(unprepared)}, and then `{first_launch}`" if unprepared else ""
    print_text_or_json(cli, "\n".join([*lines, f"next: `{following}`{purpose}"]), document)
