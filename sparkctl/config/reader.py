"""PyYAML's reader, made to forgive how a file was saved and to refuse what YAML would silently misread.

Only structure is forgiven. Inside a value, a tab, a non-breaking space or a curly quote stays as it is.
"""

import re
from collections.abc import Iterator
from typing import Any

import yaml

from sparkctl.config import typography

MAX_DEPTH = 32
MAX_VALUES = 50_000
TOO_DEEP = f"nested more than {MAX_DEPTH} deep"
TOO_MANY = f"more than {MAX_VALUES:,} values, once aliases are followed"

_CURLY = f"(?:{typography.IN_CURLY_QUOTES})"
_CURLY_IN_BLOCK = re.compile(rf"{_CURLY}(?= *[\n\0]| +#| *:[ \n\0])")
_CURLY_IN_FLOW = re.compile(rf"{_CURLY}(?= *[\n\0,:\]}}]| +#)")
_STANDARD_TAGS = "tag:yaml.org,2002:"
_PLAIN_TYPES = ("str", "int", "float", "bool", "null", "map", "seq")


class Misread(Exception):
    """Valid YAML that cannot be what was meant."""

    def __init__(self, line: int, message: str) -> None:
        super().__init__(message)
        self.line = line


class TooMuch(Misread):
    """Over a limit, however the file is read."""


class Reader(yaml.BaseLoader):
    """PyYAML finds structure in `buffer` and takes values from `prefix`, so the two can differ."""

    def __init__(self, source: str) -> None:
        super().__init__(source)
        self.typed: str = self.buffer
        self.buffer = typography.plain_spaces(self.typed)
        self.depth = self.values = 0

    def documents(self) -> Iterator[yaml.Node]:
        """Yield the documents that are not empty."""
        while self.check_node():
            if (node := self.get_node()) and node.start_mark.index != node.end_mark.index:
                yield node

    def prefix(self, length: int = 1) -> str:
        return self.typed[self.pointer : self.pointer + length]

    def scan_plain(self) -> Any:
        quoted = (_CURLY_IN_FLOW if self.flow_level else _CURLY_IN_BLOCK).match(self.buffer, self.pointer)
        if not quoted:
            return super().scan_plain()
        start, straight = self.get_mark(), typography.straightened(self.prefix(len(quoted[0])))
        try:
            value = yaml.load(straight, yaml.BaseLoader)
        except yaml.MarkedYAMLError as error:
            raise yaml.scanner.ScannerError(problem=error.problem, problem_mark=start) from None
        self.forward(len(straight))
        return yaml.ScalarToken(value, False, start, self.get_mark(), straight[0])

    def parse_flow_mapping_empty_value(self) -> Any:
        raise Misread(
            self.tokens[0].start_mark.line,
            "an entry inside {...} has no value; write `key: value` with a space after the colon, "
            "and put a value that has a comma in quotes",
        )

    def compose_node(self, parent: yaml.Node | None, index: Any) -> yaml.Node:
        event = self.peek_event()  # type: ignore[no-untyped-call]
        self.depth, self.values = self.depth + 1, self.values + 1
        # Here as well as once aliases are followed, so that the rest of such a file is not even read.
        if self.depth > MAX_DEPTH + 1 or self.values > MAX_VALUES:
            raise TooMuch(event.start_mark.line, TOO_MANY if self.values > MAX_VALUES else TOO_DEEP)
        self._refuse_lost_text(event)
        if isinstance(parent, yaml.SequenceNode):
            self._refuse_joined_items(event)
        node = super().compose_node(parent, index)
        self.depth -= 1
        if isinstance(node, yaml.ScalarNode) and getattr(event, "tag", None) == f"{_STANDARD_TAGS}str":
            node.style = node.style or '"'
        return node

    def _refuse_lost_text(self, event: Any) -> None:
        tag = getattr(event, "tag", None)
        if tag and tag.removeprefix(_STANDARD_TAGS) not in _PLAIN_TYPES:
            raise Misread(event.start_mark.line, "to YAML `!` starts a tag; put the value in quotes")
        if event.anchor and getattr(event, "value", None) == "" and not event.style:
            raise Misread(event.start_mark.line, "to YAML `&` starts an anchor; put the value in quotes")

    def _refuse_joined_items(self, event: Any) -> None:
        if getattr(event, "value", None) and not event.style:
            lines = self.buffer[event.start_mark.index : event.end_mark.index].split("\n")
            for number, line in enumerate(lines[1:], event.start_mark.line + 1):
                if line.lstrip().startswith("- "):
                    raise Misread(number, "this `-` is indented further than the one above; line them up")


class TabReader(Reader):
    """Takes a tab for the spaces that an editor with this tab width shows."""

    def __init__(self, source: str, width: int) -> None:
        super().__init__(source)
        self.buffer, self.width = self.buffer.replace("\t", " "), width

    def forward(self, length: int = 1) -> None:
        for character in self.prefix(length):
            super().forward()
            if character == "\t":
                self.column += -self.column % self.width
