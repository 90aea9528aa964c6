"""`why`."""

import time

import click

from sparkctl.api.fields import MAX_ID
from sparkctl.cli.client import call_and_show
from sparkctl.cli.options import GlobalOptions, pass_options
from sparkctl.cli.output.incidents import show_evidence, show_incident
from sparkctl.cli.output.terminal import say
from sparkctl.cli.times import span, time_options
from sparkctl.documents import Document
from sparkctl.units import show_moment


def _read_id(_context: click.Context, _argument: click.Parameter, text: str | None) -> int | None:
    if text is None or (text.isdecimal() and len(text) < len(str(MAX_ID))):
        return None if text is None else int(text)
    raise click.UsageError(
        f'"{text}" is not the number of an incident; `sparkctl why` lists them, and a time goes after --since'
    )


@click.command()
@click.argument("incident", metavar="[ID]", callback=_read_id, required=False)
@time_options("24h")
@pass_options
def why(cli: GlobalOptions, incident: int | None, since: float | None, until: float | None) -> int:
    """Explain each time that a workload was down, newest first. With an ID, show all the evidence of one.

    \b
    Example:
      sparkctl why --since yesterday
    """

    def show_all(document: Document) -> None:
        for number, one in enumerate(document["incidents"]):
            if number:
                say()
            show_incident(one)
        if not document["incidents"]:
            when = "in the last 24 hours" if since is None else f"since {show_moment(since, time.time())}"
            say(f"No incident was recorded {when if until is None else 'in that time'}.")

    if incident is None:
        return call_and_show(cli, "incidents", span(since, until), show_all)
    if since is not None or until is not None:
        raise click.UsageError("give an ID or a time, not both")
    return call_and_show(cli, "incident", {"incident": incident}, _show_in_full)


def _show_in_full(document: Document) -> None:
    show_incident(document, in_full=True)
    for found in document["evidence"]:
        show_evidence(found)
