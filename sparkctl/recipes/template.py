"""Renders a recipe's `{placeholders}`, remembering which default each character came from."""

import itertools
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from sparkctl.recipes.recipe import Unconvertible

MAX_PASSES = 10
MAX_LENGTH = 128 * 1024
"""Linux takes no longer word, and the recipe's own tool passes the command as one."""
IN_A_TEMPLATE = re.compile(r"\{\{|\}\}|\{([^{}]*)\}")
IN_A_VALUE = re.compile(r"\{([^}]*)\}")


@dataclass(frozen=True, eq=False)
class Use:
    """One place where a default was put in."""

    name: str
    text: str


class Character(NamedTuple):
    text: str
    use: Use | None = None


Rendered = list[Character]


def literal(text: str) -> Rendered:
    return [Character(character) for character in text]


def plain(rendered: Iterable[Character]) -> str:
    return "".join(character.text for character in rendered)


class Values:
    """What placeholders stand for. It keeps track of which were asked for."""

    def __init__(self, defaults: Mapping[Any, Any]) -> None:
        self._texts = {str(name): _text(value) for name, value in defaults.items() if value is not None}
        self.used: set[str] = set()

    def get(self, name: str) -> str | None:
        """Return a default's text, with the defaults that it mentions put in."""
        if name not in self._texts:
            return None
        self.used.add(name)
        return self.fill(self._texts[name], MAX_PASSES - 1)

    def fill(self, text: str, passes: int = MAX_PASSES) -> str:
        """Fill in a default or a hook, in which doubled braces mean nothing."""
        for _ in range(passes):
            names = [name for name in IN_A_VALUE.findall(text) if name in self._texts]
            if not names:
                break
            _check_length(len(text) + sum(len(self._texts[name]) for name in names))
            self.used.update(names)
            text = IN_A_VALUE.sub(lambda match: self._texts.get(match[1], match[0]), text)
        return text


def _text(value: Any) -> str:
    is_escaped = isinstance(value, str) and "{{" in value
    return value.replace("{{", "{").replace("}}", "}") if is_escaped else str(value)


def _check_length(length: int) -> None:
    if length > MAX_LENGTH:
        raise Unconvertible(f"grows past {MAX_LENGTH // 1024} KiB; does a default mention itself?")


def render(template: str, values: Values) -> Rendered:
    template = template.strip()
    halves, position = "{{" in template, 0
    rendered: Rendered = []
    for match in IN_A_TEMPLATE.finditer(template):
        rendered += literal(template[position : match.start()])
        position = match.end()
        if match[1] is None:
            rendered += literal(match[0][0] if halves else match[0])
        elif (text := values.get(match[1])) is None:
            rendered += literal(match[0])
        else:
            use = Use(match[1], text)
            rendered += [Character(character, use) for character in text]
        _check_length(len(rendered))
    rendered += literal(template[position:])
    # Blanks after a backslash, and a backslash at the very end, would each become an argument.
    strays = re.finditer(r"(?<=\\)[ \t\xa0]+(?=\n)|(?<!\\)\\\s*\Z", plain(rendered))
    dropped = {place for match in strays for place in range(*match.span())}
    return [character for place, character in enumerate(rendered) if place not in dropped]


def unfilled(template: str, values: Values) -> list[str]:
    """List the names that look like placeholders and have no value, which reach the engine as they are."""
    spans = (match for match in IN_A_TEMPLATE.finditer(template) if template[: match.start()][-1:] != "$")
    names = (match[1] for match in spans if re.fullmatch(r"[a-z_]\w*(:\S+)?", match[1] or ""))
    return [name for name in dict.fromkeys(names) if values.get(name) is None]


def escaped(text: str) -> str:
    """Escape text so that a profile finds no placeholder in it."""
    return text.replace("${", "$${")


def for_profile(rendered: Rendered, placeholder: Callable[[Use], str | None]) -> str:
    """Return the text with `${...}` for each default that is still there whole and that `placeholder` names."""
    done, pending = "", ""
    for use, characters in itertools.groupby(rendered, lambda character: character.use):
        text = plain(characters)
        # After a dollar sign, `${` would be taken for its own escape.
        if use and text == use.text and not pending.endswith("$") and (name := placeholder(use)):
            done, pending = f"{done}{escaped(pending)}${{{name}}}", ""
        else:
            pending += text
    return done + escaped(pending)
