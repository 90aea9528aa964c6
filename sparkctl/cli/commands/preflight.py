"""`preflight`."""

import functools
from pathlib import Path
from typing import Any

import click

from sparkctl.cli.client import call_and_show, follow_to_end
from sparkctl.cli.options import GlobalOptions, flag, pass_options
from sparkctl.cli.output.findings import show_preflight
from sparkctl.cli.output.result import print_result
from sparkctl.cli.output.terminal import say
from sparkctl.documents import Document
from sparkctl.errors import ConfigError, Exit


@click.command()
@click.argument("profile", required=False)
@click.option("--only", metavar="CHECK", multiple=True, help="Report only this check.")
@flag("--stored", help="Check the stored release, whatever its file now says.")
@flag("--strict", help="Count `warn` and `unknown` as failures.")
@flag("--bandwidth", help="Also measure each rail, on idle nodes.")
@click.option(
    "--from", "saved", metavar="FILE", help="Judge the facts that `collect` saved, and ask no node."
)
@flag("--verbose", "-v", help="Also say what each passing check saw.")
@pass_options
def preflight(cli: GlobalOptions, /, saved: str | None, verbose: bool, **body: Any) -> int:
    """Run every check on every node, and change nothing.

    Without PROFILE, it checks the active profile, or only the nodes if none is active. Exits 3 if a check fails.

    \b
    Example:
      sparkctl preflight qwen-tp2
    """
    only, bandwidth = body["only"], body.pop("bandwidth")
    if saved and (body["profile"] or bandwidth):
        raise click.UsageError("--from judges what was saved, so it takes no PROFILE and no --bandwidth")
    if "bandwidth" in only and not bandwidth:
        raise click.UsageError("--only bandwidth needs --bandwidth, which measures it")
    show = functools.partial(show_preflight, verbose=verbose)
    if saved:
        return print_result(cli, _replay(Path(saved), only, body["strict"]), show)
    if bandwidth:
        return print_result(cli, follow_to_end(cli, "bandwidth", body, _show_speed), show)
    return call_and_show(cli, "preflight", body, show)


def _replay(path: Path, only: tuple[str, ...], strict: bool) -> Document:
    from sparkctl.checks.preflight import verdict
    from sparkctl.evidence.archive import read_facts
    from sparkctl.evidence.facts import load_facts

    inputs = load_facts(read_facts(path), str(path))
    try:
        result = verdict(inputs, only, strict=strict)
    except (ValueError, LookupError) as error:  # well-formed, but edited into what no node would say
        raise ConfigError(f"{path}: its facts contradict each other: {error!r}") from error
    return {"result": result, "exit": Exit.OK if result["ok"] else Exit.REFUSED}


def _show_speed(speed: Document) -> None:
    figure = "not measured" if speed["gigabits"] is None else f"{speed['gigabits']:.1f} Gb/s"
    say(f"{speed['node']} to {speed['peer']} over {speed['hca']}: {figure}", err=True)
