"""`scoreboard`."""

import click

from sparkctl.cli.client import call_and_show
from sparkctl.cli.options import GlobalOptions, flag, pass_options
from sparkctl.cli.output.scores import as_csv, as_markdown, show_rows
from sparkctl.cli.output.terminal import say
from sparkctl.documents import Document


@click.command()
@flag("--markdown", help="Print it as a Markdown table.")
@flag("--csv", help="Print it for a spreadsheet.")
@pass_options
def scoreboard(cli: GlobalOptions, markdown: bool, csv: bool) -> int:
    """Show all that `compare`, `bench` and `test` have ever measured, oldest first.

    \b
    Example:
      sparkctl scoreboard
      sparkctl scoreboard --csv > builds.csv
    """
    if markdown + csv + cli.json > 1:
        raise click.UsageError("give only one of --markdown, --csv and --json")

    def show(document: Document) -> None:
        if markdown or csv:
            say((as_markdown if markdown else as_csv)(document["rows"]))
        elif document["rows"]:
            show_rows(document["rows"], dated=True)
        else:
            say(
                "Nothing has been measured yet. `sparkctl bench` measures "
                "the running model, and `sparkctl compare` several builds."
            )

    return call_and_show(cli, "scoreboard", {}, show)
