"""How `bench` and `releases diff` show speeds, and how `bench` and `test` show their progress."""

import time

from sparkctl.cli.output.terminal import print_table, say
from sparkctl.documents import Document
from sparkctl.units import show_time

NO_BASELINE = "no clean bench with the same --tokens, --context and prompts is stored"


def show_step(message: Document) -> None:
    say(message.get("message") or f"  {message['doing']}...", err=True)


def show_speeds(bench: Document) -> None:
    baseline = bench["baseline"]
    earlier = {level["concurrency"]: level for level in baseline["levels"]} if baseline else {}
    rows = [["REQUESTS", "TOKENS/S", "SPREAD", "FIRST TOKEN"]]
    rows[0] += ["CHANGE", "BEFORE", "SPREAD", "FIRST TOKEN"] if baseline else []
    for level in bench["levels"]:
        rows.append([str(level["concurrency"]), *_figures(level)])
        if baseline:
            change = "-" if level["change_percent"] is None else f"{level['change_percent']:+.1f}%"
            rows[-1] += [
                change + " (noise)" * bool(level["noise"]),
                *_figures(earlier.get(level["concurrency"])),
            ]
    say(f"{bench['workload']}: {_origin(bench)}")
    say(f"before: {_origin(baseline) if baseline else NO_BASELINE}")
    print_table(rows)
    if bench["context"]:
        before = f", and before at {_prefill(baseline)}" if baseline else ""
        say(f"Each request had a context of {bench['context']:,} tokens, read at {_prefill(bench)}{before}.")


def _prefill(bench: Document) -> str:
    speed = bench["prefill_tokens_per_second"]
    return f"{speed:,.0f} tokens/s" if speed else "an unknown speed"


def _figures(level: Document | None) -> list[str]:
    if level is None or level["tokens_per_second"] is None:
        return ["spoiled" if level else "-", "-", "-"]
    spread, wait = level["spread_percent"], level["first_token_seconds"]
    return [
        f"{level['tokens_per_second']:.1f}",
        "-" if spread is None else f"{spread:.1f}%",
        f"{wait * 1000:.0f}ms" if wait < 10 else show_time(wait),
    ]


def _origin(bench: Document) -> str:
    drivers = " / ".join(dict.fromkeys(node["driver"] or "unknown" for node in bench["nodes"]))
    clocks = " / ".join(str(node["clock_mhz"] or "unknown") for node in bench["nodes"])
    when = time.strftime("%Y-%m-%d %H:%M", time.localtime(bench["time"]))
    standing = "known-good" if bench["known_good"] else "not known-good"
    return f"release {bench['release']} of {bench['profile']} ({standing}), {when}, driver {drivers}, {clocks} MHz"
