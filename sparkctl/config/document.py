"""YAML as a tree that remembers where each part was written.

Every scalar but null stays the text that was typed, so `on`, `0755` and `580.10` reach a rank unchanged.
The setting that receives it decides whether it is a number.
"""

import re
from pathlib import Path
from typing import NamedTuple, Union

import yaml

from sparkctl.errors import ConfigError
from sparkctl.text import decode_text

LARGEST_FILE = 2**20
DEEPEST = 32
MOST_VALUES = 50_000
NULLS = ("", "~", "null", "Null", "NULL")


class Where(NamedTuple):
    file: str
    line: int | None = None

    def __str__(self) -> str:
        return f"{self.file}:{self.line}" if self.line else self.file


class Text(str):
    where: Where
    quoted: bool


class Mapping(dict[str, "Value"]):
    where: Where


class Items(list["Value"]):
    where: Where


Value = Union[Text, Mapping, Items, None]  # noqa: UP007  (needed before the classes that refer to it)
KeyPath = tuple[str | int, ...]


def text(value: str, where: Where, *, quoted: bool = False) -> Text:
    result = Text(value)
    result.where, result.quoted = where, quoted
    return result


def mapping(where: Where) -> Mapping:
    result = Mapping()
    result.where = where
    return result


def read(path: Path) -> Mapping:
    try:
        with path.open("rb") as file:
            data = file.read(LARGEST_FILE + 1)
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror}") from error
    if len(data) > LARGEST_FILE:
        raise ConfigError(f"{path}: larger than 1 MiB, so it is not a configuration file")
    tree = parse(decode_text(data, str(path)), str(path))
    if tree is None:
        return mapping(Where(str(path), 1))
    if not isinstance(tree, Mapping):
        raise ConfigError(f"{tree.where}: expected `key: value` lines at the top of the file")
    return tree


def parse(source: str, file: str, *, numbered: bool = True) -> Value:
    def at(line: int) -> Where:
        return Where(file, line + 1 if numbered else None)

    try:
        node = yaml.compose(_plain_spaces(source), Loader=yaml.BaseLoader)
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        line = mark.line if mark else 0
        raise ConfigError(f"{at(line)}: not valid YAML: {_explain(error, source, line)}") from error
    except yaml.reader.ReaderError as error:
        where = at(source[: error.position].count("\n"))
        raise ConfigError(f"{where}: the control character U+{error.character:04X} is not allowed") from error
    except RecursionError:
        raise ConfigError(f"{file}: nested more than {DEEPEST} deep") from None
    return None if node is None else _Builder(file, numbered).build(node, 0)


def _plain_spaces(source: str) -> str:
    """Text copied from a web page is indented with non-breaking spaces, which YAML takes for letters."""
    structure = r"^[ \xa0]*(?:-[ \xa0]+)*(?:[\w.-]+:[ \xa0]+)?"
    return re.sub(structure, lambda match: match[0].replace("\xa0", " "), source, flags=re.MULTILINE)


def _explain(error: yaml.MarkedYAMLError, source: str, line: int) -> str:
    written = [*source.splitlines(), ""][min(line, len(source.splitlines()))]
    problem = error.problem or "cannot be read"
    if "\\t" in problem:
        return "a tab is used where YAML needs spaces"
    if "${" in written and "flow" in (error.context or ""):
        return 'a placeholder inside [...] or {...} needs quotes, as in "${port}"'
    if error.context and error.context_mark and error.context_mark.line != line:
        return f"{problem}, {error.context} that starts on line {error.context_mark.line + 1}"
    return problem


class _Builder:
    def __init__(self, file: str, numbered: bool) -> None:
        self.file, self.numbered, self.values = file, numbered, 0

    def build(self, node: yaml.Node, depth: int) -> Value:
        where = Where(self.file, node.start_mark.line + 1 if self.numbered else None)
        self.values += 1
        if depth > DEEPEST:
            raise ConfigError(f"{where}: nested more than {DEEPEST} deep")
        if self.values > MOST_VALUES:
            raise ConfigError(f"{where}: more than {MOST_VALUES:,} values, once aliases are followed")
        if isinstance(node, yaml.MappingNode):
            return self._mapping(node, where, depth)
        if isinstance(node, yaml.SequenceNode):
            items = Items(self.build(item, depth + 1) for item in node.value)
            items.where = where
            return items
        if re.search("[\0\ud800-\udfff]", node.value):
            raise ConfigError(f"{where}: a NUL or half of a surrogate pair cannot be passed to a program")
        quoted = getattr(node, "style", None) is not None
        return None if not quoted and node.value in NULLS else text(node.value, where, quoted=quoted)

    def _mapping(self, node: yaml.MappingNode, where: Where, depth: int) -> Mapping:
        own, inherited = mapping(where), mapping(where)
        for key_node, value_node in node.value:
            key, value = self.build(key_node, depth + 1), self.build(value_node, depth + 1)
            if not isinstance(key, Text):
                raise ConfigError(f"{key.where if key else where}: a key must be a word")
            if key == "<<" and not key.quoted:
                for source in reversed(value) if isinstance(value, Items) else [value]:
                    if not isinstance(source, Mapping):
                        raise ConfigError(f"{key.where}: `<<` takes a mapping, or a list of them")
                    inherited.update(source)
            elif key in own:
                raise ConfigError(f'{key.where}: "{key}" is already set on line {locate(own, (key,)).line}')
            else:
                own[key] = value
        own.update({key: value for key, value in inherited.items() if key not in own})
        return own


def locate(tree: Mapping, path: KeyPath) -> Where:
    """Where the deepest part of `path` that exists was written."""
    where = tree.where
    node: Value = tree
    for step in path:
        if isinstance(node, Mapping) and step in node:
            key = next(key for key in node if key == step)
            where, node = getattr(key, "where", where), node[key]
        elif isinstance(node, Items) and isinstance(step, int) and step < len(node):
            node = node[step]
            where = where if node is None else node.where
        else:
            break
    return where
