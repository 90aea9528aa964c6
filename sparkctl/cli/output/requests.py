"""Lays out the gateway's record of requests."""

import time

from sparkctl.cli.output.terminal import print_table, say
from sparkctl.documents import Document
from sparkctl.units import show_moment, show_time


def show_requests(document: Document) -> None:
    listed, totals = document["requests"], document["totals"]
    if not totals:
        say("The gateway recorded no request in that time.")
        return
    if listed:
        header = ["TIME", "CLIENT", "MODEL", "STATUS", "IN", "OUT", "FIRST", "TOOK", "SENT"]
        print_table([header, *map(_row, listed)])
        if (count := sum(one["requests"] for one in totals)) > len(listed):
            say(f"These are the newest {len(listed):,} of {count:,}; -n lists more.")
        say()
    counts = ("requests", "failed", "prompt_tokens", "completion_tokens")
    rows = [[one["client"], one["model"] or "-", *(_number(one[key]) for key in counts)] for one in totals]
    print_table([["CLIENT", "MODEL", "REQUESTS", "FAILED", "TOKENS IN", "TOKENS OUT"], *rows])


def _row(request: Document) -> list[str]:
    sent = ({"effort": request["effort"]} if request["effort"] else {}) | request["sampling"]
    first = request["first_token_seconds"]
    return [
        show_moment(request["time"], time.time()),
        request["client"],
        request["model"] or "-",
        f"{request['status']} {request['error'] or ''}".strip(),
        _number(request["prompt_tokens"]),
        _number(request["completion_tokens"]),
        "-" if first is None else show_time(first),
        show_time(request["seconds"]),
        " ".join(f"{name}={value}" for name, value in sent.items()),
    ]


def _number(count: int | None) -> str:
    return "-" if count is None else f"{count:,}"
