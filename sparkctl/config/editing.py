"""Sets one value in the text of a YAML file, and leaves every other character as it is."""

import json
import re
from collections.abc import Sequence

import yaml

from sparkctl.config.document import NULLS, Items, Mapping, Value
from sparkctl.config.reader import Reader

INDENT = "  "


def as_yaml(value: Value) -> str:
    """Write a value on one line, so that it is read back as the same text."""
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{_word(key)}: {as_yaml(inner)}" for key, inner in value.items()) + "}"
    if isinstance(value, Items):
        return f"[{', '.join(map(as_yaml, value))}]"
    return "null" if value is None else _word(value)


def _word(text: str) -> str:
    is_plain = re.fullmatch(r"-{0,2}[\w~./][\w~./=+@-]*", text) and text not in NULLS
    return str(text) if is_plain else json.dumps(text, ensure_ascii=False)


def with_value(source: str, path: Sequence[str], value: Value) -> str:
    source = source if source.endswith("\n") or not source else f"{source}\n"
    node = next(Reader(source).documents(), None)
    if not isinstance(node, yaml.MappingNode):
        return source + _lines(path, value, "")
    for depth, step in enumerate(path):
        rest, pair = path[depth + 1 :], next((pair for pair in node.value if pair[0].value == step), None)
        if pair is None:
            return _insert(source, node, path[depth:], value)
        key, inner = pair
        # What an alias names was written earlier, and other keys share it.
        is_alias = inner.start_mark.index < key.end_mark.index
        if is_alias or not rest or not isinstance(inner, yaml.MappingNode):
            return _replace(source, key, inner, rest, value, is_alias)
        node = inner
    raise ValueError("the path is empty")


def _inline(path: Sequence[str], value: Value) -> str:
    return f"{{{_word(path[0])}: {_inline(path[1:], value)}}}" if path else as_yaml(value)


def _lines(path: Sequence[str], value: Value, indent: str) -> str:
    below = f"\n{_lines(path[1:], value, indent + INDENT)}" if path[1:] else f" {as_yaml(value)}\n"
    return f"{indent}{_word(path[0])}:{below}"


def end_of(node: yaml.Node) -> int:
    """Find where a value's text ends. A block's own end mark lies beyond the comments and blank lines after it."""
    if isinstance(node, yaml.CollectionNode) and not node.flow_style:
        last = node.value[-1]
        return max(end_of(one) for one in (last if isinstance(last, tuple) else node.value))
    return int(node.end_mark.index)


def _insert(source: str, node: yaml.MappingNode, path: Sequence[str], value: Value) -> str:
    if node.flow_style:
        at = source.index("{", node.start_mark.index) + 1
        entry = _inline(path, value)[1:-1] + (", " if node.value else "")
        return source[:at] + entry + source[at:]
    first = node.value[0][0].start_mark
    indent = re.sub(r"\S", " ", source[first.index - first.column : first.index])
    at = source.index("\n", end_of(node) - 1) + 1
    return source[:at] + _lines(path, value, indent) + source[at:]


def _replace(
    source: str, key: yaml.Node, old: yaml.Node, path: Sequence[str], value: Value, is_alias: bool
) -> str:
    start, new = source.index(":", key.end_mark.index) + 1, _inline(path, value)
    if is_alias:
        alias = re.compile(r"\s*(\*[^\s,}\]]+)").match(source, start)
        assert alias is not None
        new = f"{{<<: {alias[1]}, {new[1:]}" if path and isinstance(old, yaml.MappingNode) else new
        return f"{source[:start]} {new}{source[alias.end() :]}"
    end = max(start, len(source[: end_of(old)].rstrip()))
    is_beside = old.start_mark.line == key.start_mark.line and old.start_mark.index < end
    before = source[: old.start_mark.index] if is_beside else f"{source[:start]} "
    line_end, indent = source.index("\n", end), " " * key.start_mark.column + INDENT
    comments = [f"\n{indent}{comment}" for comment in _comments_between(source, start, end)]
    if comments and not is_beside and (last := source[end:line_end].strip()).startswith("#"):
        return before + new + "".join(comments) + f"\n{indent}{last}" + source[line_end:]
    return before + new + source[end:line_end] + "".join(comments) + source[line_end:]


def _comments_between(source: str, start: int, end: int) -> list[str]:
    """A `#` inside a text is no comment, but one beside the `|` that begins a text is."""
    letters = list(source)
    for token in yaml.scan(source, Reader):
        if isinstance(token, yaml.ScalarToken):
            first, last = token.start_mark.index, token.end_mark.index
            first = source.index("\n", first) if token.style in ("|", ">") else first
            letters[first:last] = re.sub(r"\S", "x", source[first:last])
    return re.findall(r"(?<!\S)#.*", "".join(letters[start:end]))
