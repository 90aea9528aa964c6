"""`disk` and `disk prune`."""

import click

from sparkctl.api.routes import ROUTES
from sparkctl.cli.client import call, call_and_show, follow_to_end
from sparkctl.cli.operation import show_ending, with_progress
from sparkctl.cli.options import Duration, GlobalOptions, flag, pass_options
from sparkctl.cli.output.disk import show_plan, show_usage
from sparkctl.cli.output.prompts import confirm
from sparkctl.cli.output.result import print_result
from sparkctl.documents import Document

node_option = click.option(
    "--node", metavar="NODE", multiple=True, help="Only this node. It can be repeated."
)


@click.group(invoke_without_command=True)
@node_option
@pass_options
def disk(cli: GlobalOptions, node: tuple[str, ...]) -> None:
    """List the weights, images, kept builds, kernel caches and logs on each node, and what needs them.

    It exits 1 if a node does not answer.

    \b
    Example:
      sparkctl disk
    """
    context = click.get_current_context()
    if context.invoked_subcommand is None:
        context.exit(call_and_show(cli, "disk", {"node": node}, show_usage))


@disk.command()
@click.argument("names", metavar="[NAME]...", nargs=-1)
@click.option("--unused-for", type=Duration(), help="Only what has not been used for this long, such as 30d.")
@node_option
@flag("--old-releases", help="Also what only old releases need. `back ID` can then no longer launch them.")
@flag("--dry-run", help="Show what would be removed, and remove nothing.")
@flag("--yes", "-y", help="Go ahead without asking.")
@pass_options
def prune(cli: GlobalOptions, /, node: tuple[str, ...], dry_run: bool, yes: bool, **choice: object) -> int:
    """Show what nothing needs, ask, and remove it.

    It never removes what runs, what a profile names or what a rollback can reach. Without a NAME from
    `sparkctl disk`, it removes only what sparkctl itself fetched or made.

    \b
    Example:
      sparkctl disk prune --unused-for 30d --dry-run
      sparkctl disk prune Qwen/Qwen3-8B
    """
    before = click.get_current_context().parent
    request: Document = {**choice, "node": (*node, *(before.params["node"] if before else ()))}
    plan = call(cli, "dry_run_prune", request)
    if dry_run or not plan["items"]:
        return print_result(cli, {"result": plan, "exit": ROUTES["dry_run_prune"].exit_code(plan)}, show_plan)
    show_plan(plan, err=cli.json)
    if not yes:
        confirm("go ahead", warning="This cannot be undone.", outcome="nothing was removed")
    started = {"id": call(cli, "prune", request | {"only": [item["id"] for item in plan["items"]]})["id"]}
    return show_ending(cli, with_progress(cli, lambda show: follow_to_end(cli, "progress", started, show)))
