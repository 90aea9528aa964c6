"""`bench`."""

import click

from sparkctl.cli.client import follow_to_end
from sparkctl.cli.measure_options import slower_option, speed_options
from sparkctl.cli.options import GlobalOptions, flag, pass_options
from sparkctl.cli.output.result import print_result
from sparkctl.cli.output.speeds import show_speeds, show_step
from sparkctl.cli.output.terminal import say
from sparkctl.documents import Document


@click.command()
@click.argument("workload", required=False)
@speed_options
@slower_option(help="Exit 1 if any speed is more than this percentage below the last known-good release.")
@flag("--exclusive", help="Have the gateway hold its other clients meanwhile.")
@pass_options
def bench(cli: GlobalOptions, /, **body: object) -> int:
    """Measure the running model's speed, and compare it with the last known-good release.

    Without WORKLOAD, it measures the primary model. A run during which anything else was at work is spoiled,
    and is repeated. With too few clean runs there is no verdict, and it exits 1.

    \b
    Example:
      sparkctl bench
      sparkctl bench --exclusive --context 8k --against 3
      sparkctl bench --concurrency 1,4 --runs 2 --tokens 128 --no-slower-than 10
    """
    return print_result(cli, follow_to_end(cli, "bench", body, show_step), _show)


def _show(document: Document) -> None:
    for position, one in enumerate([document, *document["other_contexts"]]):
        if position:
            say()
        show_speeds(one)
        runs = [*one["prefills"], *one["runs"]]
        spoiled = [run for run in runs if run["spoiled"]]
        for run in spoiled:
            say(f"spoiled: a run at C{run['concurrency']}: {run['spoiled']}")
        if spoiled:
            say(f"{len(spoiled)} of {len(runs)} runs are left out.")
        if one["spoiled"]:
            advice = (
                "Stop what else is at work"
                if one["exclusive"]
                else "Add --exclusive, or stop the other clients,"
            )
            say(f"Too few runs were clean, so there is no verdict. {advice} and run it again.")
        if not one["watched"]:
            say("warning: the engine did not count its open requests, so someone else's may have gone unseen")
        if one["too_slow"]:
            say(f"It is more than {document['no_slower_than']:g}% slower than before.")
