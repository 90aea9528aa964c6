"""Prints one release as a summary."""

import json
import shlex
import time

from sparkctl.cli.output.scores import show_rows
from sparkctl.cli.output.terminal import print_table, say
from sparkctl.documents import Document
from sparkctl.group_names import workload_of
from sparkctl.units import show_time

SHOWN_ROWS = 10


def start_figures(measured: Document) -> str:
    tokens = f", {measured['kv_tokens']:,} KV tokens" if measured["kv_tokens"] else ""
    return show_time(measured["start_seconds"]) + tokens


def show_release(release: Document) -> None:
    marks = {"good": "known-good", "bad": "marked bad", None: "a trial" if release["trial"] else "not marked"}
    created = time.strftime("%Y-%m-%d %H:%M", time.localtime(release["created"]))
    say(
        f"Release {release['id']} of {release['profile']} is {marks[release['mark']]}. It was made on {created}."
    )
    _pairs([("set", " ".join(release["set"])), *(("note", note) for note in release["notes"])])
    for placed in filter(None, [*release.get("workloads", ()), release.get("job")]):
        _show_workload(release, placed)
    if hosts := release.get("hosts"):
        say("\nIts nodes then had:")
        _pairs(
            [
                (node, ", ".join(f"{key} {host[key]}" for key in ("driver", "kernel") if host.get(key)))
                for node, host in hosts.items()
            ]
        )
    if rows := release["rows"][-SHOWN_ROWS:]:
        say()
        show_rows([row | {"notes": ()} for row in rows], dated=True)
    say("\nWith --json it shows every setting and every run.")


def _show_workload(release: Document, placed: Document) -> None:
    settings, name = placed["settings"], placed["name"]
    say(f"\n{name}: {settings['engine']} on {', '.join(node['name'] for node in placed['nodes'])}")
    build, pins = settings.get("build", {}), placed.get("pins", {}).values()
    hashes = ", ".join(
        dict.fromkeys(pin["build"].removeprefix("sha256:")[:12] for pin in pins if pin.get("build"))
    )
    words = [word if isinstance(word, str) else json.dumps(word) for word in settings.get("args", ())]
    starts = [one for group, one in release["measured"].items() if workload_of(group) == name]
    _pairs(
        [
            ("model", settings.get("model", "")),
            ("build", " ".join(filter(None, [build.get("image") or build.get("binary"), hashes]))),
            ("args", shlex.join(words)),
            ("reserve", settings.get("memory", {}).get("reserve", "")),
            ("env", ", ".join(settings.get("env", ()))),
            ("last start", "; ".join(map(start_figures, starts))),
        ]
    )


def _pairs(pairs: list[tuple[str, str]]) -> None:
    if rows := [list(pair) for pair in pairs if pair[1]]:
        print_table(rows, "  ")
