"""`fabric`."""

import contextlib
import functools
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import click

from sparkctl.cli.options import Count, Duration, GlobalOptions, flag, pass_options
from sparkctl.cli.output import fabric as output
from sparkctl.cli.output import passwords
from sparkctl.cli.output.prompts import attended, command_line, trusts_host
from sparkctl.cli.output.result import print_text_or_json
from sparkctl.cli.output.terminal import print_json, print_table, say
from sparkctl.errors import ConfigError, Exit, Refused, SparkctlError, no_such_node

if TYPE_CHECKING:
    from ipaddress import IPv4Network

    from sparkctl.fabric.plan import Plan
    from sparkctl.setup.root import Root
    from sparkctl.setup.session import AttendedSession

SHORTEST_REVERT, LONGEST_REVERT = 15.0, 3600.0


def _pool(context: click.Context, option: click.Parameter, text: str | None) -> "IPv4Network | None":
    if text is None:
        return None
    from sparkctl.fabric.addressing import parse_pool

    try:
        return parse_pool(text)
    except ValueError as error:
        raise click.BadParameter(str(error)) from None


nodes_argument = click.argument("names", metavar="[NODE]...", nargs=-1)
pool_option = click.option(
    "--pool", metavar="RANGE", callback=_pool, help="Take new subnets from this range, such as 10.50.0.0/16."
)
mtu_option = click.option(
    "--mtu", type=Count(1280, 9978), help="Give every rail this MTU. By default a new rail gets 9000."
)


@contextlib.contextmanager
def _logged_in(
    cli: GlobalOptions, names: Sequence[str] = ()
) -> Iterator[tuple["AttendedSession", list[str]]]:
    """Log in to every node, and yield the session and the chosen names in the order of cluster.yaml."""
    from sparkctl.config.files import load_cluster
    from sparkctl.setup.session import AttendedSession, owners_access

    cluster = load_cluster(cli.home)
    for name in set(names) - set(cluster.names):
        raise ConfigError(no_such_node(name, cluster.names))
    with AttendedSession(cluster.nodes, owners_access(cli.home, cluster.ssh_config)) as session:
        session.log_in(trusts_host if attended() else None)
        yield session, [name for name in cluster.names if name in (names or cluster.names)]


@click.group(invoke_without_command=True)
@pass_options
def fabric(cli: GlobalOptions) -> int | None:
    """Find which port is cabled to which, draw it, and say what is wrong. Exits 1 unless every rail works.

    It needs no address on those ports and no root, and it changes nothing.

    \b
    Example:
      sparkctl fabric
    """
    if click.get_current_context().invoked_subcommand:
        return None
    from sparkctl.fabric.plan import make_plan
    from sparkctl.fabric.report import document_of

    with _logged_in(cli) as (session, names):
        found = document_of(make_plan(session, names))
    if cli.json:
        print_json(found)
    else:
        say(output.TOPOLOGIES[found["topology"]])
        if lines := output.drawing(found["topology"], found["cables"]):
            say("\n".join(["", *(f"  {line}" for line in lines)]))
        if len(names) > 1:
            say()
            print_table(output.rail_rows(found["nodes"]))
            say()
        output.show_remarks(found)
        if found["problems"]:
            say(f"next: put that right, and run `{command_line(cli, 'fabric')}` again")
        elif not found["works"]:
            planning, applying = (command_line(cli, "fabric", verb) for verb in ("plan", "apply"))
            say(f"next: `{planning}` shows what the rails need, and `{applying}` does it")
        elif len(names) > 1:
            say("Every rail passes a full-size ping both ways.")
    return Exit.OK if found["works"] else Exit.FAILED


@fabric.command()
@nodes_argument
@pool_option
@mtu_option
@pass_options
def plan(cli: GlobalOptions, names: tuple[str, ...], pool: "IPv4Network | None", mtu: int | None) -> int:
    """Print each node's netplan file and what it replaces, and change nothing. Exits 1 if something is in the way.

    A rail that works is left alone. With NODEs, it plans for the cables among only those.

    \b
    Example:
      sparkctl fabric plan
    """
    from sparkctl.fabric.plan import make_plan

    with _logged_in(cli, names) as (session, chosen):
        planned = _read_without_password(session, make_plan(session, chosen, pool, mtu))
    if cli.json:
        print_json(planned.document())
    else:
        output.show_plan(planned.document())
        options = [*(["--pool", str(pool)] if pool else []), *(["--mtu", str(mtu)] if mtu else [])]
        if planned.problems:
            say(
                f"next: put that right, and run `{command_line(cli, 'fabric', 'plan', *names, *options)}` again"
            )
        elif planned.nodes:
            say(f"Nothing was changed.\nnext: `{command_line(cli, 'fabric', 'apply', *names, *options)}`")
        else:
            say("There is nothing to change.")
    return Exit.FAILED if planned.problems else Exit.OK


def _read_without_password(session: "AttendedSession", planned: "Plan") -> "Plan":
    """Read the files that only root may read, where sudo allows that without a password."""
    from sparkctl.fabric import as_root
    from sparkctl.setup.root import Root
    from sparkctl.setup.session import account_of

    accounts = session.all(account_of, filter(planned.unread, planned.nodes))
    free = {name: account for name, account in accounts.items() if account.sudo == "full"}
    with contextlib.closing(Root(session, free)) as root:
        read = session.each(lambda client: root.call(client.node.name, as_root.read_files), free).replies
    return planned.with_files({name: node.files for name, node in planned.nodes.items()} | read)


@fabric.command()
@nodes_argument
@pool_option
@mtu_option
@click.option(
    "--revert-after",
    type=Duration(),
    default="3m",
    show_default=True,
    help="When a node goes back by itself, if the change has not been confirmed.",
)
@flag("--dry-run", help="Print the plan, as `fabric plan` does.")
@passwords.yes_option
@passwords.password_stdin_option
@pass_options
def apply(
    cli: GlobalOptions,
    names: tuple[str, ...],
    pool: "IPv4Network | None",
    mtu: int | None,
    revert_after: float,
    dry_run: bool,
    yes: bool,
    password_stdin: bool,
) -> int:
    """Give the rails the addresses of `fabric plan`, with sudo. Exits 4 if they did not work and were taken back.

    It shows the plan, asks, and has netplan check every node before it changes any. A node goes back to its old
    files by itself, also after a reboot, unless every rail passes a full-size ping and a new SSH login works.

    \b
    Example:
      sparkctl fabric apply
    """
    from sparkctl.fabric import change
    from sparkctl.fabric.plan import make_plan

    if dry_run:
        return int(click.get_current_context().invoke(plan, names=names, pool=pool, mtu=mtu))
    if not SHORTEST_REVERT <= revert_after <= LONGEST_REVERT:
        raise click.BadParameter("expected a time from 15s to 1h", param_hint="--revert-after")
    tell, said = functools.partial(say, err=cli.json), "There is nothing to change."
    with _logged_in(cli, names) as (session, chosen):
        planned = _read_without_password(session, make_plan(session, chosen, pool, mtu))
        change.refuse_other_changes(planned.survey.networks)
        _refuse_problems(planned)
        if planned.nodes:
            change.refuse_while_in_use(session, planned.nodes)
        output.show_plan(planned.document(), err=cli.json)
        if planned.nodes:
            with contextlib.closing(change.root_on(session, planned.nodes)) as root:
                planned = _agree(cli, root, planned, yes, password_stdin)
                change.validate(root, planned)
                # A group may have started while the question was open.
                change.refuse_while_in_use(session, planned.nodes)
                change.apply(root, planned, revert_after, tell)
            said = (
                f"The rails have their addresses, and keep them after a reboot.\n{_what_follows(cli, root)}"
            )
    print_text_or_json(cli, said, planned.document() | {"changed": bool(planned.nodes)})
    return Exit.OK


def _what_follows(cli: GlobalOptions, root: "Root") -> str:
    if any(one.sudo == "password" and not one.may_run_helper for one in root.accounts.values()):
        return f"next: `{command_line(cli, 'setup')}`, to prepare the nodes"
    return f"next: `{command_line(cli, 'profiles')}` lists what you can launch"


def _refuse_problems(planned: "Plan") -> None:
    if planned.problems:
        lines = "".join(f"\n  {problem}" for problem in planned.problems)
        raise Refused(f"cannot address the fabric yet, so nothing was changed:{lines}")


def _agree(cli: GlobalOptions, root: "Root", shown: "Plan", yes: bool, password_stdin: bool) -> "Plan":
    """Get consent and root, and return the plan for the files as root reads them. What is new in it is shown."""
    from sparkctl.fabric import as_root

    if not password_stdin:
        passwords.get_consent("fabric apply", root.want_password, yes)
    ask = passwords.read_password if password_stdin else passwords.ask_password
    planned = shown.with_files(root.unlock(ask, lambda name: root.call(name, as_root.read_files)))
    _refuse_problems(planned)
    news = [
        (name, one)
        for name in planned.nodes
        for one in planned.replaces(name)
        if one not in shown.replaces(name)
    ]
    for name, phrase in news:
        say(f"On {name}, it also replaces {phrase}.", err=cli.json)
    if news and not password_stdin:
        passwords.get_consent("fabric apply", [], yes)
    return planned


@fabric.command()
@flag("--dry-run", help="Say what would be put back, and change nothing.")
@passwords.yes_option
@passwords.password_stdin_option
@pass_options
def undo(cli: GlobalOptions, dry_run: bool, yes: bool, password_stdin: bool) -> None:
    """Put back the netplan files from before the last `fabric apply`, byte for byte. Repeat it to go further back.

    \b
    Example:
      sparkctl fabric undo
    """
    from sparkctl.fabric import as_root, change
    from sparkctl.fabric.survey import network_of
    from sparkctl.setup.session import problem_list

    with _logged_in(cli) as (session, _):
        networks = session.all(network_of)
        change.refuse_other_changes(networks, allow_pending=True)
        number, names = change.last_change(networks)
        change.refuse_to_cut_the_way_in(networks, names)
        statuses = {name: networks[name].status for name in names}
        files = {name: (one["pending"] or one["kept"][-1])["files"] for name, one in statuses.items()}
        for name in names:
            say(f"On {name}, these go back to how they were before `fabric apply`:", err=cli.json)
            say("\n".join(f"  {file}" for file in files[name]), err=cli.json)
        if changing := bool(names) and not dry_run:
            change.refuse_while_in_use(session, names)
            with contextlib.closing(change.root_on(session, names)) as root:
                if not password_stdin:
                    passwords.get_consent("fabric undo", root.want_password, yes)
                ask = passwords.read_password if password_stdin else passwords.ask_password
                root.unlock(ask, lambda name: root.do(name, as_root.check_undo, number))
                change.refuse_while_in_use(session, names)
                if left := change.take_back(root, number):
                    raise SparkctlError(
                        problem_list("`fabric undo` did not finish, and is safe to repeat", left)
                    )
    said = (
        "Nothing was changed."
        if names
        else "`fabric apply` has changed no node, so there is nothing to undo."
    )
    document = {"changed": changing, "nodes": [{"name": name, "files": files[name]} for name in names]}
    print_text_or_json(cli, "The old files are back, and in effect." if changing else said, document)
