"""`compare`."""

import os

import click

from sparkctl.cli.client import call_and_show
from sparkctl.cli.measure_options import direct_option, effort_option, slower_option, speed_options
from sparkctl.cli.operation import operate, request_of
from sparkctl.cli.options import (
    Duration,
    GlobalOptions,
    flag,
    no_drain_option,
    no_flag,
    pass_options,
    queue_option,
)
from sparkctl.cli.output.scores import show_plan


@click.command()
@click.argument("builds", metavar="PROFILE...", nargs=-1, required=True)
@click.option(
    "--vary", metavar="KEY=V1,V2", multiple=True, help="Make a row for each value. May be repeated."
)
@click.option("--set", metavar="KEY=VALUE", multiple=True, help="Change a setting in every profile's rows.")
@click.option(
    "--while",
    "side_load",
    metavar="COMMAND",
    help="Run COMMAND on this machine during each row, and record the lowest available memory.",
)
@click.option(
    "--while-for",
    "side_load_seconds",
    type=Duration(),
    default="15m",
    show_default=True,
    help="End the command of --while after this long.",
)
@flag("--dry-run", help="List the rows, check them, estimate the time, and change nothing.")
@click.option("--workload", metavar="WORKLOAD", help="Measure this model, and not each row's primary one.")
@speed_options
@slower_option(help="Point out the rows that are more than this percentage slower than the first.")
@click.option(
    "--exclusive",
    is_flag=True,
    expose_value=False,
    help="Changes nothing: `compare` always holds the other clients.",
)
@effort_option
@click.option("--only", "only_tests", metavar="TEST", multiple=True, help="Run just this check or question.")
@click.option("--skip", "skip_tests", metavar="TEST", multiple=True, help="Leave this check or question out.")
@direct_option
@click.option(
    "--skip-check", "skip", metavar="CHECK", multiple=True, help="Launch without this preflight check."
)
@no_flag("wait", help="Return once it has begun.")
@no_drain_option
@queue_option
@pass_options
def compare(cli: GlobalOptions, /, dry_run: bool, **arguments: object) -> int:
    """Launch, test and measure builds one after another, and go back to what ran before.

    A PROFILE may also be a release's id. It runs in the daemon, so Ctrl-C only stops the waiting. It exits 0 if
    every row was measured. Otherwise it exits 4, or 1 if nothing ran before.

    \b
    Examples:
      sparkctl compare prod velo --effort medium,xhigh --context 8k
      sparkctl compare prod --vary memory.reserve=16GiB,28GiB --while ./six-renders.sh
    """
    if arguments["side_load"]:
        arguments |= {"cwd": os.getcwd(), "path": os.environ.get("PATH")}
    if dry_run:
        return call_and_show(cli, "dry_run_compare", request_of(arguments), show_plan)
    return operate(cli, "compare", arguments)
