"""`python -m scripts.top_picture` remakes docs/top.svg: a screen of the real `top`, on simulated Sparks."""

import html
import itertools
import math
import os
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from sparkctl.sim.cluster import SimCluster
from tests.support.comfy import render
from tests.support.owner import Owner, http
from tests.support.screen import Terminal

PICTURE = Path(__file__).parents[1] / "docs/top.svg"
COLUMNS, LINES, SECONDS = 100, 17, 50
WIDTH, HEIGHT, MARGIN = 8.4, 19, 14
COLOURS = {
    "default": "#c9d1d9",
    "green": "#56d364",
    "brown": "#e3b341",
    "red": "#ff7b72",
    "blue": "#58a6ff",
    "magenta": "#bc8cff",
    "cyan": "#39c5cf",
}


def svg_of(screen):
    """Each run of cells is placed and stretched by itself, so that the columns hold in any font."""
    runs = []
    for row in range(screen.lines):
        cells = ((column, screen.buffer[row][column]) for column in range(screen.columns))
        for (colour, bold, _), run in itertools.groupby(cells, lambda one: _look(one[1])):
            run = list(run)
            if (text := "".join(cell.data for _, cell in run)).strip():
                place = f'x="{MARGIN + run[0][0] * WIDTH:.0f}" y="{MARGIN + (row + 0.75) * HEIGHT:.0f}"'
                style = (
                    f' fill="{COLOURS[colour]}"' if colour != "default" else ""
                ) + ' font-weight="bold"' * bold
                runs.append(
                    f'<text {place} textLength="{len(run) * WIDTH:.1f}"{style}>{html.escape(text)}</text>'
                )
    size = f'width="{screen.columns * WIDTH + 2 * MARGIN:.0f}" height="{screen.lines * HEIGHT + 2 * MARGIN}"'
    font = 'font-family="DejaVu Sans Mono,Menlo,Consolas,monospace" font-size="14"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {size} {font} fill="{COLOURS["default"]}" xml:space="preserve">'
    title = "<title>sparkctl top on two simulated Sparks</title>"
    return "\n".join([head, title, f'<rect {size} rx="8" fill="#0d1117"/>', *runs, "</svg>\n"])


def _look(cell):
    return cell.fg, cell.bold, cell.data.isascii()


def photograph(owner):
    owner.run("up", "image-burst")
    render(owner, gib=10, seconds=600)
    owner["spark-a"].inject("slow-answer")  # each answer goes on until its client leaves
    url = f"{owner.endpoint('qwen')}/v1"
    question = {
        "model": http(f"{url}/models")["data"][0]["id"],
        "messages": [{"role": "user", "content": "Hi"}],
    }
    with Terminal(owner, "top", columns=COLUMNS, lines=LINES) as top, ThreadPoolExecutor(16) as clients:
        for second in range(SECONDS):
            for _ in range(round(2 + 1.4 * math.sin(second / 3.5))):
                clients.submit(http, f"{url}/chat/completions", question, timeout=3.5)
            time.sleep(1)
            top.text()
        return svg_of(top.screen)


def main():
    with (
        tempfile.TemporaryDirectory() as folder,
        SimCluster.start(Path(folder), owner_pid=os.getpid()) as sim,
    ):
        owner = Owner(sim, 2)
        try:
            PICTURE.write_text(photograph(owner), encoding="utf-8")
        finally:
            owner.leave()


if __name__ == "__main__":
    main()
