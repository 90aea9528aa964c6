"""`test`."""

import click

from sparkctl.cli.client import follow_to_end
from sparkctl.cli.options import GlobalOptions, flag, pass_options
from sparkctl.cli.output.result import print_result
from sparkctl.cli.output.speeds import show_step
from sparkctl.cli.output.terminal import print_table, say
from sparkctl.documents import Document


@click.command()
@click.argument("workload", required=False)
@click.option(
    "--only", metavar="TEST", multiple=True, help="Run just this check or question. May be repeated."
)
@click.option("--skip", metavar="TEST", multiple=True, help="Leave this one out. May be repeated.")
@flag("--direct", help="Ask the engine itself, and not through the gateway.")
@pass_options
def test(cli: GlobalOptions, /, **body: object) -> int:
    """Check that the running model does what its clients depend on.

    The checks are names, streaming, tools, json_schema, effort, vision (with `vision: true`) and batching, and
    then the profile's `expect.questions`. Without WORKLOAD, of the primary model. Exits 1 unless all pass.

    \b
    Example:
      sparkctl test
      sparkctl test qwen --only tools --direct
    """
    return print_result(cli, follow_to_end(cli, "test", body, show_step), _show)


def _show(document: Document) -> None:
    rows = []
    for check in document["checks"]:
        rows.append([check["level"], check["check"], check["message"]])
        if check["remedy"]:
            rows.append(["", "", f"next: {check['remedy']}"])
    print_table(rows)
    passed, total = sum(check["level"] == "ok" for check in document["checks"]), len(document["checks"])
    say(f"{document['workload']} (release {document['release']}) passed {passed} of {total}.")
