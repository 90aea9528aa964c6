"""The options that `compare` shares with `bench` and `test`."""

import functools
import re

import click

from sparkctl.api.measurements import MAX_CONCURRENCY, MAX_CONTEXT, MAX_RUNS, MAX_TOKENS, MIN_TOKENS
from sparkctl.cli.options import NUMBER, Command, Count, flag
from sparkctl.units import parse_count, refuse_thousands


def _words(text: str) -> list[str]:
    return text.replace(",", " ").split()


def _counts(context: click.Context, option: click.Parameter, text: str | None) -> list[int] | None:
    if text is None:
        return None
    counts = [int(word) if re.fullmatch("[0-9]{1,3}", word) else 0 for word in _words(text)]
    if not counts or not all(1 <= count <= MAX_CONCURRENCY for count in counts):
        raise click.BadParameter(f'expected numbers from 1 to {MAX_CONCURRENCY}, such as 1,4,8, not "{text}"')
    return counts


def _sizes(context: click.Context, option: click.Parameter, text: str | None) -> list[int] | None:
    if text is None:
        return None
    try:
        refuse_thousands(_words(text))
        sizes = [parse_count(word) for word in _words(text) or [text]]
    except ValueError as error:
        raise click.BadParameter(str(error)) from None
    if max(sizes) > MAX_CONTEXT:
        raise click.BadParameter(f"a context has at most {MAX_CONTEXT:,} tokens, not {max(sizes):,}")
    return sizes


def _percent(context: click.Context, option: click.Parameter, text: str | None) -> float | None:
    if text is not None and not re.fullmatch(r"[0-9]{1,2}(\.[0-9]+)?%?", text):
        raise click.BadParameter(f'expected a percentage below 100, such as 10, not "{text}"')
    return None if text is None else float(text.removesuffix("%"))


def _efforts(context: click.Context, option: click.Parameter, texts: tuple[str, ...]) -> list[str]:
    if not all(map(_words, texts)):
        raise click.BadParameter("expected efforts, such as medium,xhigh")
    return [word for text in texts for word in _words(text)]


def speed_options(command: Command) -> Command:
    option = functools.partial(click.option, metavar="N")
    options = [
        option(
            "--concurrency",
            metavar="N,N...",
            callback=_counts,
            help="The numbers of requests at once. Default: the suite's, or 1,4,8,16.",
        ),
        option(
            "--runs",
            type=click.IntRange(1, MAX_RUNS),
            help="Undisturbed runs at each number of requests. Default: the suite's, or 3.",
        ),
        option(
            "--tokens",
            type=Count(MIN_TOKENS, MAX_TOKENS),
            help="The most tokens in an answer. Default: the suite's, or 256.",
        ),
        option(
            "--context",
            metavar="N,N...",
            callback=_sizes,
            help="Put this many tokens before each prompt, such as 8k, and measure the prefill too.",
        ),
        option("--against", metavar="RELEASE", type=NUMBER, help="Compare the speeds with this release's."),
    ]
    for add in reversed(options):
        command = add(command)
    return command


slower_option = functools.partial(click.option, "--no-slower-than", metavar="PERCENT", callback=_percent)
effort_option = click.option(
    "--effort",
    metavar="E,E...",
    multiple=True,
    callback=_efforts,
    help="Ask each question at each of these efforts.",
)
direct_option = flag("--direct", help="Ask the engine itself, and not through the gateway.")
