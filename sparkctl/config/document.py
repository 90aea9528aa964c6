"""YAML as a tree that remembers where each part was written.

Every scalar but null stays the text that was typed, so `on`, `0755` and `580.10` reach a rank unchanged.
The setting that receives it decides whether it is a number.
"""

import functools
import pickle
import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple, Union

import yaml

from sparkctl.config import syntax, typography
from sparkctl.config.reader import (
    MAX_DEPTH,
    MAX_VALUES,
    TOO_DEEP,
    TOO_MANY,
    Misread,
    Reader,
    TabReader,
    TooMuch,
)
from sparkctl.errors import ConfigError
from sparkctl.text import decode_text

MAX_FILE_BYTES = 2**20
TAB_WIDTHS = (2, 4, 8)
NULLS = ("", "~", "null", "Null", "NULL")


class Where(NamedTuple):
    file: str
    line: int | None = None

    def __str__(self) -> str:
        return f"{self.file}:{self.line}" if self.line else self.file


class Text(str):
    where: Where
    quoted: bool
    left_empty = False
    """True for a key that nothing follows, not even `null`."""


class Mapping(dict[str, "Value"]):
    where: Where


class Items(list["Value"]):
    where: Where


Value = Union[Text, Mapping, Items, None]  # noqa: UP007  (needed before the classes that refer to it)
KeyPath = tuple[str | int, ...]
OnRepeat = Callable[[Text], None] | None


def text(value: str, where: Where, *, quoted: bool = False) -> Text:
    result = Text(value)
    result.where, result.quoted = where, quoted
    return result


def mapping(where: Where) -> Mapping:
    result = Mapping()
    result.where = where
    return result


def read(path: Path, *, repeated: OnRepeat = None) -> Mapping:
    """Read a YAML file. A key that is set twice is an error, unless `repeated` is given; then the later wins."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror}") from error
    if len(data) > MAX_FILE_BYTES:
        raise ConfigError(f"{path}: larger than 1 MiB, so it is not a configuration file")
    return read_text(decode_text(data, str(path)), str(path), repeated=repeated)


def read_text(source: str, name: str, *, repeated: OnRepeat = None) -> Mapping:
    # Where no plain space is left, whatever replaced them did so inside the values too.
    source = source if " " in source else typography.plain_spaces(source)
    tree = parse(source, name, repeated=repeated) if repeated else pickle.loads(_parsed(source, name))
    if tree is None:
        return mapping(Where(name, 1))
    if not isinstance(tree, Mapping):
        raise ConfigError(f"{tree.where}: expected `key: value` lines at the top of the file")
    return tree


@functools.lru_cache(maxsize=16)
def _parsed(source: str, file: str) -> bytes:
    """Cache a parse, since the daemon reads its files at every command. Each reader unpickles its own tree."""
    return pickle.dumps(parse(source, file))


def parse(source: str, file: str, *, numbered: bool = True, repeated: OnRepeat = None) -> Value:
    source = typography.unwrapped(source)
    try:
        return _tree(source, _Builder(file, numbered, repeated))
    except Misread as error:
        line, message = error.line, str(error)
    except yaml.MarkedYAMLError as error:
        line, cause = syntax.explain(error, source)
        message = f"not valid YAML: {cause}"
    except yaml.reader.ReaderError as error:
        line = source[: error.position].count("\n")
        message = f"the control character U+{error.character:04X} is not allowed"
    raise ConfigError(f"{Where(file, line + 1 if numbered else None)}: {message}")


def _tree(source: str, builder: "_Builder") -> Value:
    """Build the tree. If tabs must be read as spaces, it must be the same at every tab width that fits."""
    try:
        return builder.document(Reader(source))
    except yaml.MarkedYAMLError:
        if "\t" not in source:
            raise
    trees, errors = [], []
    for width in TAB_WIDTHS:
        try:
            trees.append(builder.document(TabReader(source, width)))
        except TooMuch:
            raise
        except (yaml.MarkedYAMLError, Misread) as error:
            errors.append(error)
    if trees and all(tree == trees[0] for tree in trees):
        return trees[0]
    # A mistake that every width meets on one line is the file's own.
    lines = {one.line if isinstance(one, Misread) else syntax.explain(one, source)[0] for one in errors}
    tab = re.search(r"(?m)^[ -]*\t", source)
    if not trees and (len(lines) == 1 or not tab or not re.search(r"(?m)^ ", source)):
        raise errors[0]
    line = source[: tab.start() if tab else source.index("\t")].count("\n")
    raise Misread(line, "a tab is used among spaces, so what this line belongs to is unclear; use spaces")


class _Builder:
    def __init__(self, file: str, numbered: bool, repeated: OnRepeat) -> None:
        self.file, self.numbered, self.repeated = file, numbered, repeated
        self.values = self.characters = 0
        self.told: set[tuple[str, Where]] = set()

    def document(self, reader: Reader) -> Value:
        self.values = self.characters = 0
        documents = reader.documents()
        first, second = next(documents, None), next(documents, None)
        if second:
            line = second.start_mark.line
            raise Misread(line, "a second document starts after `---`; give it its own file")
        return self.build(first, 0) if first else None

    def build(self, node: yaml.Node, depth: int) -> Value:
        where = Where(self.file, node.start_mark.line + 1 if self.numbered else None)
        self.values += 1
        if depth > MAX_DEPTH or self.values > MAX_VALUES:
            raise ConfigError(f"{where}: {TOO_DEEP if depth > MAX_DEPTH else TOO_MANY}")
        if isinstance(node, yaml.MappingNode):
            return self._mapping(node, where, depth)
        if isinstance(node, yaml.SequenceNode):
            items = Items(self.build(item, depth + 1) for item in node.value)
            items.where = where
            return items
        self.characters += len(node.value)
        if self.characters > MAX_FILE_BYTES:
            raise ConfigError(f"{where}: more than 1 MiB of text, once aliases are followed")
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
            else:
                if key in own:
                    self._repeat(key, own)
                own[key], key.left_empty = value, value is None and not value_node.value
        own.update({key: value for key, value in inherited.items() if key not in own})
        return own

    def _repeat(self, key: Text, own: Mapping) -> None:
        if not self.repeated:
            earlier = f" on line {line}" if (line := locate(own, (key,)).line) else ""
            raise ConfigError(f'{key.where}: "{key}" is already set{earlier}')
        if (key, key.where) not in self.told:
            self.told.add((key, key.where))
            self.repeated(key)


def locate(tree: Mapping, path: KeyPath) -> Where:
    """Return where the deepest part of `path` that exists was written."""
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
