"""The README and the pages under docs/, and the YAML in them."""

import re
import textwrap
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
FENCED = re.compile(r"^( *)```(\w*)\n(.*?)^\1```", re.DOTALL | re.MULTILINE)


class Example(NamedTuple):
    place: str
    text: str
    file: str | None
    """Named in its first line, if it is a whole file."""


def examples():
    for page in PAGES:
        source = page.read_text()
        for block in FENCED.finditer(source):
            if block[2] in ("yaml", "yml"):
                line, text = source.count("\n", 0, block.start()) + 1, textwrap.dedent(block[3])
                named = re.match(r"# (?:\S*?/)??((?:profiles/|playbooks/)?[\w.-]+\.ya?ml)\b", text)
                yield Example(f"{page.relative_to(ROOT)}:{line}", text, named and named[1])
