"""`test`."""

import click

from sparkctl.cli.client import ask
from sparkctl.cli.options import GlobalOptions, common_options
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
@click.option("--direct", is_flag=True, help="Ask the engine itself, and not through the gateway.")
@common_options
@click.pass_obj
def test(
    cli: GlobalOptions, workload: str | None, only: tuple[str, ...], skip: tuple[str, ...], direct: bool
) -> int:
    """Check that the running model does what its clients depend on.

    The checks are names, streaming, tools, json_schema, effort, vision (with `vision: true`) and batching, and
    then the profile's `expect.questions`. Without WORKLOAD, of the primary model. Exits 1 unless all pass.

    \b
    Example:
      sparkctl test
      sparkctl test qwen --only tools --direct
    """
    body = {"workload": workload, "only": only, "skip": skip, "direct": direct}
    return print_result(cli, ask(cli, "test", body, show_step), _show)


def _show(document: Document) -> None:
    rows = []
    for check in document["checks"]:
        rows.append([check["level"], check["check"], check["message"]])
        if check["remedy"]:
            rows.append(["", "", f"next: {check['remedy']}"])
    print_table(rows)
    passed = sum(check["level"] == "ok" for check in document["checks"])
    say(
        f"{document['workload']} (release {document['release']}) passed {passed} of {len(document['checks'])}."
    )
