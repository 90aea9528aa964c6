"""An operation's progress on stderr: a live row for each rank on a terminal, plain lines in a pipe."""

import contextlib
import sys
from collections.abc import Callable, Iterator

from sparkctl.cli.output.terminal import can_redraw, event_prefix, say
from sparkctl.documents import Document
from sparkctl.units import show_time

# Stages that the lines around them announce already.
ANNOUNCED_STAGES = ("prepare", "start", "stopping", "stopped", "failed")
# A pipe has no live rows, so after this many silent seconds it gets a line that says how far a rank is.
LONGEST_SILENCE = 15.0
LABELLED = ("warning", "degraded", "advice")


def line_of(message: Document) -> str:
    label = f"{message['kind']}: " if message["kind"] in LABELLED else ""
    rank = f"rank {message['rank']}: " if "rank" in message else ""
    elapsed = f"{message['elapsed']:.1f}s" if message["elapsed"] < 60 else show_time(message["elapsed"])
    left = "" if message.get("seconds_left") is None else f" ({time_left(message['seconds_left'])})"
    done = f" {message['fraction']:.0%}" if message.get("fraction") else ""
    return f"{elapsed:>6}  {label}{event_prefix(message)}{rank}{message['message']}{done}{left}"


def time_left(seconds: float) -> str:
    """Say how long is left, rounded, since it is only an estimate."""
    step = 60 if seconds >= 120 else 5 if seconds >= 10 else 1
    return f"about {show_time(max(1, round(seconds / step) * step))} left"


def is_worth_a_line(message: Document, silent_for: float, *, verbose: bool) -> bool:
    """Choose the messages that a pipe gets. `silent_for` is the seconds since its last line."""
    if message["kind"] == "transfer":
        return not message.get("goes_on")
    if message["kind"] != "stage":
        return verbose or not message.get("routine")
    if message["message"] in ANNOUNCED_STAGES:
        return False
    if verbose and not message.get("goes_on"):
        return True
    return silent_for >= LONGEST_SILENCE and message["message"] != "ready"


@contextlib.contextmanager
def showing_progress(*, output_to_stderr: bool, verbose: bool) -> Iterator[Callable[[Document], None]]:
    with contextlib.ExitStack() as stack:
        live, last_line_at = None, 0.0
        if can_redraw(sys.stderr):
            from sparkctl.cli.output.live_ranks import LiveRanks

            live = LiveRanks()
            stack.enter_context(live.live)

        def show(message: Document) -> None:
            nonlocal last_line_at
            if message.get("kind") == "output":
                label = f"[{message['item']} on {message['node']}] "
                text = "\n".join(label + line for line in message["lines"])
                if live and (output_to_stderr or sys.stdout.isatty()):
                    live.print(text)
                else:
                    say(text, err=output_to_stderr)
            elif live:
                if verbose or not message.get("routine"):
                    live.show(message)
            elif "kind" in message and is_worth_a_line(
                message, message["elapsed"] - last_line_at, verbose=verbose
            ):
                last_line_at = message["elapsed"]
                say(line_of(message), err=True)

        yield show
