"""`args`, `command` and `env`: the user's own text, on its way to a rank."""

import os
import re
import shlex
from typing import Annotated, Any

from pydantic import BeforeValidator, PlainSerializer, PlainValidator

from sparkctl.config import typography
from sparkctl.config.document import KeyPath, Text
from sparkctl.config.placeholders import json_literal
from sparkctl.config.values import (
    TEXT,
    TEXTS,
    ControllerFile,
    SettingError,
    Settings,
    Word,
    described,
    typed_as,
)

PROGRAMS = re.compile(r"flare|vllm|sglang|ollama|llama-server|(ggml-)?rpc-server|python[\d.]*")
QUOTED = r"""'[^']*'|"(?:\\.|[^"\\])*"|\\."""
PASTED = re.compile(
    rf"(?P<continued>\\[^\S\n]+(?=\n))|(?P<quoted>{QUOTED})|(?P<comment>(?<!\S)#[^\n]*)"
    rf"|(?P<curly>(?<![^\s=])(?:{typography.IN_CURLY_QUOTES}))|[{typography.SPACES}]"
)
VARIABLE = r"[A-Za-z_][A-Za-z0-9_]*"
VERBS = ("run", "serve", "main.py")


class Script(Settings):
    shell: Word


class SecretFile(Settings):
    file: ControllerFile


def split(line: str) -> list[str]:
    line = PASTED.sub(_as_typed, line)
    unquoted = re.sub(QUOTED, "_", line)
    if re.search(rf"(?<![^\s=])[{typography.CURLY_QUOTES}]", unquoted):
        raise ValueError(
            'has a curly quote without a partner; retype the quotes as "straight" ones, or write a list'
        )
    for word in unquoted.split():
        _refuse_long_dash((), word)
    if operator := re.search(r"(?<!\S)(\|\|?|&&?|;|<|[12&]?>>?(&[12])?)(?!\S)", unquoted):
        raise ValueError(
            f"has `{operator[0]}`, which needs a shell; write `command: {{shell: TEXT}}` for one"
        )
    try:
        # YAML folds a pasted line's backslash and newline into a backslash and a space.
        return shlex.split(re.sub(r"\\\n|(?<=\s)\\ ", "", line))
    except ValueError as error:
        raise ValueError(f"cannot be split as a shell would: {str(error).lower()}") from None


def _as_typed(match: re.Match[str]) -> str:
    """Undo what a web page did to one piece of a command line."""
    if match["continued"]:
        return "\\"
    if match["curly"]:
        return typography.straightened(match[0])
    return match["quoted"] or " "


def _refuse_long_dash(path: KeyPath, word: str) -> None:
    if typography.LONG_DASH_FLAG.fullmatch(word):
        raise SettingError(path, f'"{word}" starts with a long dash; retype it as - or --, or quote it')


def pasted_program(args: object) -> str | None:
    """Return the program that a command line in `args` starts with, which is dropped from it."""
    words = _without_prompt(split(args)) if isinstance(args, str) else []
    return words[0] if words != _without_program(words) else None


def _without_prompt(words: list[str]) -> list[str]:
    return words[1:] if words[:1] == ["$"] else words


def _without_program(words: list[str]) -> list[str]:
    words = _without_prompt(words)
    if words and re.match(r"[A-Z_][A-Z0-9_]*=", words[0]):
        raise ValueError(f"starts with the variable {words[0].partition('=')[0]}, which belongs under `env`")
    if not words or not PROGRAMS.fullmatch(os.path.basename(words[0])):
        return words
    is_python = os.path.basename(words[0]).startswith("python")
    words = words[3:] if is_python and words[1:2] == ["-m"] else words[1:]
    return words[1:] if words and words[0] in VERBS else words


def _as_json(value: object) -> Any:
    if isinstance(value, dict):
        return {str(key): _as_json(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_as_json(item) for item in value]
    if isinstance(value, Text):
        return str(value) if value.quoted else json_literal(value)
    return value


def _words(value: object) -> tuple[Any, ...]:
    if not isinstance(value, list | tuple):
        raise ValueError(f"expected a list, or a command line as one string, not {described(value)}")
    for position, word in enumerate(value):
        if word is None:
            raise SettingError(
                (position,), 'this item is empty or null; to pass such a word, write "" or "null" in quotes'
            )
        if isinstance(word, Text) and not word.quoted:
            _refuse_long_dash((position,), word)
    return tuple(str(word) if isinstance(word, str) else _as_json(word) for word in value)


def _args(value: object) -> tuple[Any, ...]:
    return _words(_without_program(split(value)) if isinstance(value, str) else value)


def _command(value: object) -> tuple[Any, ...] | Script:
    if isinstance(value, dict | Script):
        return Script.model_validate(value)
    words = _words(split(value) if isinstance(value, str) else value)
    if not words or not isinstance(words[0], str) or not words[0]:
        raise ValueError("must start with the program to run")
    return words


def _env_value(value: object) -> str | SecretFile:
    if isinstance(value, str):
        return str(value)
    if isinstance(value, SecretFile) or (isinstance(value, dict) and list(value) == ["file"]):
        return SecretFile.model_validate(value)
    raise ValueError(f"expected text (put JSON in quotes) or {{file: PATH}}, not {described(value)}")


def _env_names(value: object) -> object:
    for name in value if isinstance(value, dict) else ():
        if not re.fullmatch(VARIABLE, name):
            raise SettingError((name,), "cannot be a variable's name: use letters, digits and _")
    return value


def _stored(value: Any) -> Any:
    return value.model_dump() if isinstance(value, Settings) else value


def _only(key: str, description: str) -> dict[str, Any]:
    setting = {key: TEXT | {"description": description}}
    return {"type": "object", "properties": setting, "required": [key], "additionalProperties": False}


_WORDS = {"type": "array", "items": {"not": {"type": "null"}}}
_SCRIPT = _only("shell", "A script for `sh -c`.")
_SECRET = _only("file", "A file on the controller that holds the value, which is then a secret.")
_VARIABLES = {
    "type": "object",
    "propertyNames": {"pattern": f"^{VARIABLE}$"},
    "additionalProperties": {"anyOf": [TEXT, _SECRET, {"type": "null"}]},
}

Args = Annotated[tuple[Any, ...], BeforeValidator(_args), typed_as("list or command line", _WORDS, TEXT)]
"""Text, or a mapping or list that is sent as JSON."""
Argv = Annotated[
    tuple[str, ...],
    BeforeValidator(lambda value: split(value) if isinstance(value, str) else value),
    typed_as("list or command line", TEXTS, TEXT),
]
Command = Annotated[
    tuple[Any, ...] | Script,
    PlainValidator(_command),
    PlainSerializer(_stored),
    typed_as("list, command line or `{shell: TEXT}`", _WORDS, TEXT, _SCRIPT),
]
EnvValue = Annotated[str | SecretFile, PlainValidator(_env_value), PlainSerializer(_stored)]
Env = Annotated[dict[str, EnvValue], BeforeValidator(_env_names), typed_as("mapping", _VARIABLES)]
