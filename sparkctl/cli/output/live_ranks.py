"""Each rank's stage and how long it has been in it, redrawn in place."""

import time
from typing import NamedTuple

from rich.console import Console, Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.spinner import Spinner
from rich.table import Table
from rich.text import Text

from sparkctl.cli.output.progress import line_of, time_left
from sparkctl.cli.output.terminal import clean, colour_of
from sparkctl.documents import Document
from sparkctl.units import show_time

FINAL_STAGES = ("ready", "stopped", "failed")


class Row(NamedTuple):
    stage: str
    since: float
    began: float
    fraction: float | None
    expected_end: float | None


class LiveRanks:
    def __init__(self) -> None:
        self.rows: dict[tuple[str, int, str], Row] = {}
        self.transfers: dict[tuple[str, str], Document] = {}
        self.spinner = Spinner("dots")
        self.console = Console(stderr=True, highlight=False)
        self.live = Live(
            console=self.console,
            get_renderable=lambda: Group(self._transfers(), self._table()),
            refresh_per_second=8,
            transient=True,
            redirect_stdout=False,
        )

    def show(self, message: Document) -> None:
        if message.get("kind") == "stage":
            key, now = (message["workload"], message["rank"], message["node"]), time.monotonic()
            row = self.rows.get(key)
            began = now if row is None or row.stage in FINAL_STAGES else row.began
            since = row.since if row and message.get("goes_on") else now
            end = None if message.get("seconds_left") is None else now + message["seconds_left"]
            self.rows[key] = Row(clean(message["message"]), since, began, message.get("fraction"), end)
        elif message.get("kind") == "transfer":
            self.transfers[message["node"], message["action"]] = message
        elif "kind" in message:
            colour = None if message["kind"] in ("starting", "stopping") else colour_of(message["kind"])
            self.console.print(Text(clean(line_of(message)), style=colour or ""))

    def print(self, text: str) -> None:
        """Print a job's output, unwrapped, above the rows."""
        self.console.print(Text(clean(text)), soft_wrap=True)

    def _transfers(self) -> Table:
        table = Table.grid(padding=(0, 2))
        for (node, _), line in sorted(dict(self.transfers).items()):
            if not line.get("has_ended"):
                bar = ProgressBar(line["total"] or None, line["done"], width=20)
                left = "" if line.get("seconds_left") is None else f", {time_left(line['seconds_left'])}"
                table.add_row(self.spinner, Text(node), bar, Text(clean(line["message"]) + left))
        return table

    def _table(self) -> Table:
        table = Table.grid(padding=(0, 2))
        now = time.monotonic()
        for (workload, rank, node), row in sorted(dict(self.rows).items()):
            resting = row.stage in FINAL_STAGES
            total = show_time(int((row.since if resting else now) - row.began))
            times = total if resting else f"{show_time(int(now - row.since))} in this stage, {total} in all"
            if row.expected_end and row.expected_end > now:
                times += f", {time_left(row.expected_end - now)}"
            done = f" {row.fraction:.0%}" if row.fraction else ""
            stage = Text(row.stage + done, style=colour_of(row.stage) or "")
            spinner = "" if resting else self.spinner
            table.add_row(spinner, Text(workload), f"rank {rank}", Text(node), stage, times)
        return table
