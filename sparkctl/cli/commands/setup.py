"""`setup`."""

import contextlib

import click

from sparkctl.cli.options import GlobalOptions, flag, pass_options
from sparkctl.cli.output import passwords
from sparkctl.cli.output.prompts import attended, command_line, trusts_host
from sparkctl.cli.output.terminal import print_json, say
from sparkctl.documents import Document
from sparkctl.errors import ConfigError, no_such_node


@click.command()
@click.argument("names", metavar="[NODE]...", nargs=-1)
@flag("--dry-run", help="List the changes, and make none.")
@flag("--watchdog", help="Also let a frozen node reset itself. With --undo, take back only that.")
@flag("--undo", help="Take back what `setup` did, and nothing else.")
@passwords.yes_option
@passwords.password_stdin_option
@pass_options
def setup(
    cli: GlobalOptions,
    names: tuple[str, ...],
    dry_run: bool,
    watchdog: bool,
    undo: bool,
    yes: bool,
    password_stdin: bool,
) -> None:
    """Prepare the nodes, once: linger, a small root helper, and a key for the daemon if it needs one.

    It lists the changes, asks for the sudo password, and checks every node before it changes any. The
    password is not kept. With full passwordless sudo, or with none, sparkctl works without this.

    \b
    Example:
      sparkctl setup --dry-run
    """
    from sparkctl.config.files import load_cluster
    from sparkctl.fabric.survey import lacks_addresses
    from sparkctl.setup.preparation import Preparation
    from sparkctl.setup.session import AttendedSession, owners_access

    home = cli.home
    cluster = load_cluster(home)
    for name in set(names) - set(cluster.names):
        raise ConfigError(no_such_node(name, cluster.names))
    nodes = [node for node in cluster.nodes if node.name in (names or cluster.names)]
    with AttendedSession(nodes, owners_access(home, cluster.ssh_config)) as session:
        session.log_in(trusts_host if attended() else None)
        with contextlib.closing(Preparation(home, session, undo, watchdog)) as work:
            plan = [
                {"name": name, "steps": steps, "changes": work.changes(name)}
                for name, steps in work.steps.items()
            ]
            _show_plan(plan, err=cli.json)
            work.check_without_root()
            changing = any(work.steps.values()) and not dry_run
            if changing and not password_stdin:
                passwords.get_consent("setup", work.root.want_password, yes)
            if changing:
                work.check_as_root(passwords.read_password if password_stdin else passwords.ask_password)
            notes = work.left_alone + ([] if dry_run else work.apply())
        unaddressed = not (undo or dry_run or cli.json) and lacks_addresses(session)
    if undo and not watchdog and not dry_run and len(nodes) == len(cluster.nodes):
        home.daemon_key.unlink(missing_ok=True)
    if cli.json:
        print_json({"changed": changing, "nodes": plan, "notes": notes})
        return
    for note in notes:
        say(f"warning: {note}")
    if dry_run or undo:
        say("Undone." if changing else "Nothing was changed.")
    else:
        say("Every node is prepared." if changing else "Every node was prepared already.")
        listing, install = command_line(cli, "profiles"), command_line(cli, "daemon", "install")
        if unaddressed:
            say(f"next: `{command_line(cli, 'fabric', 'apply')}`, to give the cabled ports their addresses")
        else:
            say(f"next: `{install}` has the daemon start at boot, and `{listing}` lists what you can launch")


def _show_plan(plan: list[Document], *, err: bool) -> None:
    """List the changes. Nodes with the same changes share a list."""
    groups: dict[tuple[str, ...], list[str]] = {}
    for node in plan:
        groups.setdefault(tuple(node["changes"]), []).append(node["name"])
    for changes, names in groups.items():
        say(f"On {', '.join(names)}:" + ("" if changes else " nothing to change"), err=err)
        for change in changes:
            say(f"  - {change}", err=err)
