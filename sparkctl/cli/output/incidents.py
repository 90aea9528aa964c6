"""Words an incident for a terminal."""

import time
from collections.abc import Iterator

import click

from sparkctl.cli.output import charts
from sparkctl.cli.output.layout import fold
from sparkctl.cli.output.terminal import clean, one_line, print_table, say, say_wrapped, terminal_size
from sparkctl.documents import Document
from sparkctl.units import GIB, show_size, show_time

LABEL_WIDTH = 10
CHART_WIDTH = 30
ACTIONS_SHOWN = 3
READINGS_SHOWN = 15


def show_incident(incident: Document, *, in_full: bool = False) -> None:
    columns = terminal_size()[0]
    lines = fold(one_line(_heading(incident)), columns, "  ")
    for label, texts in _sections(incident, in_full):
        for number, text in enumerate(texts):
            start = f"  {'' if number else label + ':':<{LABEL_WIDTH}}"
            first, *rest = fold(one_line(text), columns and max(20, columns - len(start)), "  ")
            lines += [start + first, *(" " * len(start) + line for line in rest)]
    click.echo("\n".join(lines))


def _heading(incident: Document) -> str:
    began, ended, now = incident["time"], incident["ended"], time.time()
    length = show_time(max(1, round((ended or now) - began)))
    if ended is None:
        state = (
            f"has been down for {length}"
            if incident["followed"] or not _is_out_of_reach(incident)
            else f"has been out of reach for {length}"
        )
    else:
        state = f"was down for {length}" + (
            "" if incident["served_again"] else ", and was then no longer wanted"
        )
    return f"{_stamp(began)}  {incident['workload']} {state} (incident {incident['id']}, {incident['cause']})"


def _is_out_of_reach(incident: Document) -> bool:
    return bool(incident["provisional"] and incident["cause"] == "freeze")


def _sections(incident: Document, in_full: bool) -> Iterator[tuple[str, list[str]]]:
    yield "cause", [incident["summary"]]
    yield "then", incident["followed"]
    yield "memory", [_memory(incident["memory"])] if incident["memory"] else []
    yield "grew", [_growth(incident["grew"])] if incident["grew"] else []
    yield "kernel", [f"{_clock(line['time'])} {line['text']}" for line in incident["kernel"]]
    yield f"rank {incident['rank']}", [f"| {line}" for line in incident["last_lines"]]
    yield "requests", [] if incident["lost_requests"] is None else [_requests(incident["lost_requests"])]
    actions = [_action(action) for action in incident["actions"]]
    if not in_full and len(actions) > ACTIONS_SHOWN + 1:
        actions[:-ACTIONS_SHOWN] = [
            f"({len(actions) - ACTIONS_SHOWN} earlier steps are in `sparkctl why {incident['id']}`)"
        ]
    yield "sparkctl", actions
    yield "unknown", incident["unknown"]
    yield "next", [incident["advice"]]


def _memory(points: list[list[float]]) -> str:
    (since, first), until = points[0], points[-1][0]
    values = [value for _, value in points]
    lasts = 2 * max(1.0, (until - since) / len(points))
    width = min(CHART_WIDTH, len(points))
    chart = charts.line(charts.columns(points, since, until + lasts / 2, width, lasts, min), max(values))
    window = f"in the {show_time(max(1, round(until - since)))} before"
    if max(values) - min(values) < GIB / 2:
        return f"{chart} steady at {show_size(min(values))} available {window}"
    has_dipped = min(values) < min(first, values[-1]) - GIB / 2
    least = f", and {min(values) / GIB:.1f} at the least," if has_dipped else ""
    return f"{chart} {first / GIB:.1f} to {show_size(values[-1])} available{least} {window}"


def _whose(workload: str | None) -> str:
    return {None: "", "": ", not sparkctl's"}.get(workload, f", of {workload}")


def _growth(grew: Document) -> str:
    within = f"within {show_time(max(1, round(grew['seconds'])))}"
    return (
        f"{grew['name']} (pid {grew['pid']}{_whose(grew['workload'])}) by {show_size(grew['bytes'])} {within}"
    )


def _requests(lost: dict[str, int]) -> str:
    if not lost:
        return "none was lost at the gateway"
    return (
        f"{sum(lost.values())} lost: {', '.join(f'{count} from {client}' for client, count in lost.items())}"
    )


def _action(action: Document) -> str:
    return f"{_clock(action['time'])} {action['node'] + ': ' if action['node'] else ''}{action['message']}"


def _clock(moment: float) -> str:
    return time.strftime("%H:%M:%S", time.localtime(moment))


def _stamp(moment: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(moment))


def show_evidence(found: Document) -> None:
    """Print what one node knew. The JSON has every reading."""
    state = found["ending"] or ("could not be seen" if found["silent"] else "was running")
    when = f"at {_clock(found['ended'])}, " if found["ended"] else ""
    say_wrapped(f"\n==> {when}rank {found['rank']} on {found['node']} {state}")
    notes = [
        found["silent"] and f"the node did not answer: {found['silent']}",
        found["booted"] and f"the node booted at {_stamp(found['booted'])}",
        found["rails"] is not None and f"rails: {', '.join(found['rails']) or 'none'}",
        found["lost_rails"] and f"rails that were lost: {', '.join(found['lost_rails'])}",
        found["disk_free"] is not None and f"disk: {show_size(found['disk_free'])} free",
        found["kernel_error"] and f"the kernel's log could not be read: {found['kernel_error']}",
        not found["memory"] and "the node has no recording of that time",
        *(f"kernel: {_clock(line['time'])} {line['text']}" for line in found["kernel"]),
    ]
    for note in filter(None, notes):
        say(f"  {one_line(str(note))}")
    for header, rows in (
        (
            ["TIME", "AVAILABLE", "FREE", "CACHE", "PRESSURE", "PROCESSES"],
            list(map(_memory_row, _telling(found["memory"]))),
        ),
        (
            ["TIME", "GPU CLOCK", "POWER", "BUSY", "HEAT", ""],
            list(map(_gpu_row, found["gpu"][-READINGS_SHOWN // 3 :])),
        ),
    ):
        if rows:
            say()
            print_table([header, *rows], "  ")
    if found["lines"]:
        click.echo("\n" + "\n".join(f"  | {clean(line)}" for line in found["lines"]))


def _telling(readings: list[Document]) -> list[Document]:
    """Choose the readings to show: the first, the last, and those at which memory moved most."""
    moves = {n: abs(readings[n]["available"] - readings[n - 1]["available"]) for n in range(1, len(readings))}
    moved = sorted((n for n in moves if moves[n] >= GIB / 10), key=moves.__getitem__)[-READINGS_SHOWN:]
    return [readings[n] for n in sorted({0, *moved, len(readings) - 1})] if readings else []


def _memory_row(reading: Document) -> list[str]:
    sizes = (show_size(reading[key]) for key in ("available", "free", "cache"))
    processes = (
        f"{one['name']} ({one['pid']}{_whose(one['workload'])}) {show_size(one['memory'])}"
        for one in reading["processes"]
    )
    pressure = "-" if reading["pressure"] is None else f"{reading['pressure']:.0%}"
    return [_clock(reading["time"]), *sizes, pressure, "; ".join(processes)]


def _gpu_row(reading: Document) -> list[str]:
    units = {"clock_mhz": " MHz", "watts": " W", "utilization": "%", "celsius": " C"}
    cells = ("-" if reading[key] is None else f"{reading[key]:.0f}{unit}" for key, unit in units.items())
    return [_clock(reading["time"]), *cells, reading["error"] or ""]
