"""Starts an operation in the daemon, and shows its progress until it ends."""

from collections.abc import Callable

from sparkctl.cli.client import call, follow_to_end
from sparkctl.cli.options import GlobalOptions
from sparkctl.cli.output.progress import showing_progress
from sparkctl.cli.output.result import Show, print_result
from sparkctl.cli.output.status import show_workloads
from sparkctl.cli.output.terminal import say
from sparkctl.documents import Document
from sparkctl.errors import Exit


def operate(cli: GlobalOptions, route: str, arguments: Document) -> int:
    """`arguments` are the request's fields, and `wait`."""
    return show_ending(cli, wait_for(cli, route, arguments))


def wait_for(cli: GlobalOptions, route: str, arguments: Document) -> Document | None:
    """Return the operation's last line, or None if the user stopped waiting."""

    def start_and_follow(progress: Show) -> Document:
        started = {"id": call(cli, route, request_of(arguments))["id"]}
        last = follow_to_end(
            cli, "progress", started, progress, until=None if arguments["wait"] else "accepted"
        )
        return last if "exit" in last else {"result": call(cli, "status") | started, "exit": Exit.OK}

    return with_progress(cli, start_and_follow)


def request_of(arguments: Document) -> Document:
    return {key: value for key, value in arguments.items() if key != "wait"}


def with_progress(cli: GlobalOptions, follow: Callable[[Show], Document]) -> Document | None:
    try:
        with showing_progress(output_to_stderr=cli.json, verbose=cli.verbose) as progress:
            return follow(progress)
    except KeyboardInterrupt:
        say("\nThe operation goes on. `sparkctl wait` follows it, and `sparkctl cancel` ends it.", err=True)
        return None


def show_ending(cli: GlobalOptions, last: Document | None) -> int:
    if last is None:
        return Exit.DETACHED
    if "copies" in (last.get("result") or {}):
        from sparkctl.cli.output.copies import show_copies

        return print_result(cli, last, show_copies)
    if "spared" in (last.get("result") or {}):
        from sparkctl.cli.output.disk import show_removal

        if not cli.json:  # also after an error, since the rest is gone
            show_removal(last["result"])
        return print_result(cli, last, lambda _: None)
    if "rows" not in (last.get("result") or {}):
        return print_result(cli, last, show_workloads)
    from sparkctl.cli.output.scores import show_comparison

    if not cli.json:  # also after an error, since the other rows were measured
        show_comparison(last["result"])
    return print_result(cli, last, lambda _: None)
