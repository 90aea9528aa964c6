"""`test`."""

import click

from sparkctl.cli.client import follow_to_end
from sparkctl.cli.measure_options import direct_option, effort_option
from sparkctl.cli.options import GlobalOptions, pass_options
from sparkctl.cli.output.result import print_result
from sparkctl.cli.output.speeds import show_step
from sparkctl.cli.output.terminal import print_table, say
from sparkctl.documents import Document


@click.command()
@click.argument("workload", required=False)
@click.option(
    "--only", metavar="TEST", multiple=True, help="Run just this check or question. May be repeated."
)
@click.option(
    "--skip", metavar="TEST", multiple=True, help="Leave this check or question out. May be repeated."
)
@effort_option
@direct_option
@pass_options
def test(cli: GlobalOptions, /, **body: object) -> int:
    """Check that the running model does what its clients depend on.

    The checks are names, streaming, tools, json_schema, effort, vision (with `vision: true`) and batching, and
    then the questions of the profile and of suite.yaml. Without WORKLOAD, it tests the primary model.
    It exits 1 unless all pass.

    \b
    Example:
      sparkctl test
      sparkctl test --effort medium,xhigh
      sparkctl test qwen --only tools --direct
    """
    return print_result(cli, follow_to_end(cli, "test", body, show_step), _show)


def _show(document: Document) -> None:
    rows = []
    for check in document["checks"]:
        name = " at ".join(filter(None, [check["check"], check["effort"]]))
        rows.append([check["level"], name, check["message"]])
        if check["remedy"]:
            rows.append(["", "", f"next: {check['remedy']}"])
    print_table(rows)
    passed, total = sum(check["level"] == "ok" for check in document["checks"]), len(document["checks"])
    say(f"{document['workload']} (release {document['release']}) passed {passed} of {total}.")
