"""`power`."""

import click

from sparkctl.cli.client import call, call_and_show, follow_to_end
from sparkctl.cli.operation import with_progress
from sparkctl.cli.options import Duration, GlobalOptions, common_options, flag, no_drain_option, pass_options
from sparkctl.cli.output.prompts import confirm
from sparkctl.cli.output.result import print_result
from sparkctl.cli.output.terminal import print_table, say, say_wrapped
from sparkctl.documents import Document
from sparkctl.errors import Exit
from sparkctl.units import show_time

yes_option = flag("--yes", "-y", help="Go ahead without asking.")


@click.group()
@common_options
def power() -> None:
    """See, test and cycle the nodes' smart plugs.

    \b
    Example:
      sparkctl power status
    """


@power.command()
@pass_options
def status(cli: GlobalOptions) -> int:
    """Show each plug, its watts, and whether it is proven. Exits 1 if a plug does not answer.

    \b
    Example:
      sparkctl power status
    """
    return call_and_show(cli, "power", {}, _show)


@power.command()
@click.argument("node")
@click.option("--off-for", type=Duration(), help="How long the power stays off, in place of `power.off_for`.")
@flag("--force", help="Go ahead although the node was being upgraded.")
@no_drain_option
@yes_option
@pass_options
def cycle(cli: GlobalOptions, node: str, off_for: float | None, force: bool, drain: bool, yes: bool) -> int:
    """Switch a node's plug off and on. A node that answers is drained and shut down first.

    sparkctl starts its workloads again afterwards.

    \b
    Example:
      sparkctl power cycle spark-b
    """
    _get_consent(cli, node, off_for, yes, is_test=False)
    return _follow(cli, "power_cycle", {"node": node, "drain": drain, "off_for": off_for, "force": force})


@power.command()
@click.argument("node")
@no_drain_option
@yes_option
@pass_options
def test(cli: GlobalOptions, node: str, drain: bool, yes: bool) -> int:
    """Prove that a plug feeds its node, and that the node boots by itself. Be in the room for it.

    It cycles the node's power once. Until it has passed, sparkctl never cuts that node's power by itself.

    \b
    Example:
      sparkctl power test spark-b
    """
    _get_consent(cli, node, None, yes, is_test=True)
    return _follow(cli, "power_test", {"node": node, "drain": drain})


def _get_consent(cli: GlobalOptions, node: str, off_for: float | None, yes: bool, *, is_test: bool) -> None:
    known = call(cli, "power")
    if (plug := next((one for one in known["plugs"] if one["node"] == node), None)) is None:
        return  # the daemon says what is wrong with the name
    first = "its workloads are stopped" if plug["runs_the_daemon"] else "it is drained and shut down"
    seconds = show_time(off_for or known["off_for"])
    say(f"This switches off {plug['plug']} for {seconds}. If {node} answers, {first} first.", err=True)
    if plug["runs_the_daemon"]:
        say(
            "The daemon runs there and ends with it. After the boot, `sparkctl wait` has the result.",
            err=True,
        )
    if is_test:
        say(f"Stay in the room: if {node} does not boot by itself, it needs its power button.", err=True)
    elif not plug["proven"]:
        say(f"warning: that plug has not been proven to feed {node}", err=True)
    if not yes:
        confirm("cut the power")


def _follow(cli: GlobalOptions, route: str, fields: Document) -> int:
    started = {"id": call(cli, route, fields)["id"]}
    last = with_progress(cli, lambda progress: follow_to_end(cli, "progress", started, progress))
    if last is None:
        return Exit.DETACHED
    return print_result(cli, last | {"result": call(cli, "power")}, _show)


def _show(document: Document) -> None:
    plugs = document["plugs"]
    if plugs:
        print_table(
            [["NODE", "PLUG", "STATE", "WATTS", "PROVEN", "CUTS"], *(_row(one, document) for one in plugs)]
        )
    else:
        say("No node has a plug. Give one `power:` in cluster.yaml.")
    for plug in plugs:
        if plug["node"] == document["cycling"]:
            say(f"{plug['node']}: its power is being cycled; `sparkctl wait` follows that")
        elif plug["error"]:
            say_wrapped(f"{plug['node']}: its plug does not answer: {plug['error']}")
        elif plug["obstacle"]:
            say_wrapped(
                f"{plug['node']}: sparkctl would not cut its power by itself, because {plug['obstacle']}"
            )
    if witness := document["witness"]:
        state = f"watches {witness['watches']}" if witness["is_watching"] else "does not answer"
        say_wrapped(
            "; ".join(filter(None, [f"The witness on {witness['node']} {state}", witness["problem"]]))
        )
    for warning in document["warnings"]:
        say_wrapped(f"warning: {warning}")


def _row(plug: Document, document: Document) -> list[str]:
    state = "unknown" if plug["error"] else "on" if plug["is_on"] else "off"
    watts = "-" if plug["watts"] is None else f"{plug['watts']:.0f}"
    cuts = f"{plug['cuts']} of {document['limit']} in {show_time(document['window'])}"
    return [plug["node"], plug["plug"], state, watts, "yes" if plug["proven"] else "no", cuts]
