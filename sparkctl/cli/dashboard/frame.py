"""One frame of `top`: a snapshot and a size in, lines out."""

from collections.abc import Sequence

from rich.text import Text

from sparkctl.cli.dashboard.gauges import legend
from sparkctl.cli.dashboard.panels import History, coloured, event_line, node_lines, workload_lines
from sparkctl.cli.output.headline import STATES, headline
from sparkctl.cli.output.layout import fold
from sparkctl.cli.output.problems import Problem, problems_in
from sparkctl.cli.output.status import gateway_of, plans_of
from sparkctl.cli.output.terminal import colour_of, one_line
from sparkctl.documents import Document


def frame(document: Document, history: History, width: int, height: int | None) -> list[Text]:
    """Lay out a snapshot. Where room is short, events go first, then the problems' detail, then healthy nodes."""
    problems = problems_in(document)
    head = [_headline(document), *(Text(one_line(line)) for line in plans_of(document))]
    workloads = workload_lines(document["workloads"], history, width) + list(map(Text, gateway_of(document)))
    nodes = [*node_lines(document["nodes"], width), legend(document["nodes"])]
    events = list(map(event_line, document["events"]))
    blocks = [head + _problems(problems, width), nodes, workloads]
    if height is None:
        return _cut(_spaced([*blocks, events[-5:]]), width)
    if len(_spaced(blocks)) > height:
        blocks[0] = head + _in_brief(problems, max(1, height // 6), width)
    if len(lines := _spaced(blocks)) <= height:
        room = height - len(lines) - 1
        return _cut(_spaced([*blocks, events[-room:] if room > 0 else []]), width)
    if (over := sum(map(len, blocks)) - height) > 0 and len(document["nodes"]) > 2:
        shown = sorted(document["nodes"], key=lambda node: _urgency(document, node))[
            : max(1, len(document["nodes"]) - over)
        ]
        hidden = len(document["nodes"]) - len(shown)
        shown = [node for node in document["nodes"] if node in shown]
        blocks[1] = [*node_lines(shown, width), Text.assemble((f"+{hidden} more  ", "dim"), legend(shown))]
    return _cut([line for block in blocks for line in block][:height], width)


def _spaced(blocks: Sequence[list[Text]]) -> list[Text]:
    return [line for block in blocks if block for line in (Text(), *block)][1:]


def _cut(lines: list[Text], width: int) -> list[Text]:
    for line in lines:
        line.rstrip()
        line.truncate(width, overflow="ellipsis")
    return lines


def _headline(document: Document) -> Text:
    parts = STATES.split(one_line(headline(document)))
    line = Text.assemble(*(coloured(part) if index % 2 else part for index, part in enumerate(parts)))
    if document["profile"] and line.plain.startswith(name := one_line(document["profile"])):
        line.stylize("bold", 0, len(name))
    return line


def _problems(problems: Sequence[Problem], width: int) -> list[Text]:
    lines = []
    for problem in problems:
        style = colour_of(problem.level) or ""
        lines += [Text(line, style) for text in problem.lines for line in fold(f"! {text}", width, "  ")]
        lines += map(Text, fold(f"  next: {problem.next}", width, "    ") if problem.next else [])
    return lines


def _in_brief(problems: Sequence[Problem], most: int, width: int) -> list[Text]:
    lines = []
    for problem in problems[:most]:
        alike = f"({len(problem.lines)} like this) " if problem.lines[1:] else ""
        lines.append(Text(f"! {alike}{problem.lines[0]}", colour_of(problem.level) or ""))
    if hidden := len(problems[most:]):
        more = f" (+{hidden} more)"
        lines[-1].truncate(max(1, width - len(more)), overflow="ellipsis")
        lines[-1].append(more)
    return lines


def _urgency(document: Document, node: Document) -> tuple[bool, int]:
    is_troubled = any(node["name"] in problem["nodes"] for problem in document["problems"])
    return not is_troubled, node["memory_available"] or 0
