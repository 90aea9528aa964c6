"""`${name}` in args, env and commands. A value is put in once, as text, and never looked at again."""

import json
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

_RANKS = ("rank", "world_size", "head_addr", "node_addr", "node_addrs", "workers", "rendezvous_port")
_FABRIC = ("iface", "hcas", "gid_index")
_SERVER = ("host", "port", "model", "api_key_file")
NAMES = (*_RANKS, *_FABRIC, *_SERVER)
JOB_NAMES = (*NAMES, "job_id", "item", "item_number", "shard_file")
_PLACEHOLDER = re.compile(r"\$\$\{|\$\{([^{}]*)\}|\$\{")
_HARMLESS_TO_A_SHELL = re.compile(r"[\w@%+=:,./-]+", re.ASCII)
_SHELL = re.compile(r"(.*/)?(ba|da|z)?sh -\w*c")
SHELL = re.compile(r"(r?ba|da|a|z|[mo]?k|ya|po)?sh[\d.]*")
_SHELL_OPTION_WITH_VALUE = re.compile(r"[-+]\w*[oO]|--rcfile|--init-file")
_JSON_LITERAL = re.compile(r"true|false|null|-?(0|[1-9]\d*)(\.\d+)?([eE][-+]?\d{1,2})?")


def names_in(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        for match in _PLACEHOLDER.finditer(value):
            if match[0] == "${":
                raise ValueError('"${" is not closed; write "$${" for a literal one')
            if match[1] is not None:
                yield match[1]
    elif isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from names_in(item)


def fill(template: str, values: Mapping[str, str], home: str | None = None) -> str:
    filled = _PLACEHOLDER.sub(lambda match: "${" if match[1] is None else values[match[1]], template)
    # A job's item is data, and stays as it is even where it looks like a path.
    return expand_home(filled, home) if home and template.startswith(("~/", "${vars.")) else filled


def fill_early(template: str, variables: Mapping[str, str]) -> str | None:
    """Fill in the profile's `vars`. Return None if the text needs something that only a launch knows."""
    values = {f"vars.{name}": value for name, value in variables.items()}
    return None if set(names_in(template)) - values.keys() else fill(template, values)


def expand_home(path: str, home: str) -> str:
    return home + path[1:] if path.startswith("~/") else path


def json_literal(text: str) -> Any:
    """Read unquoted text as a JSON number, true, false or null if it is one, and otherwise as text."""
    return json.loads(text) if _JSON_LITERAL.fullmatch(text) else str(text)


def fill_json(value: Any, values: Mapping[str, str], home: str) -> str:
    def filled(item: Any) -> Any:
        if isinstance(item, dict):
            return {key: filled(inner) for key, inner in item.items()}
        if isinstance(item, list):
            return [filled(inner) for inner in item]
        if not isinstance(item, str):
            return item
        # YAML makes a placeholder inside {...} wear quotes, which must not turn a number into a string.
        alone = (match := _PLACEHOLDER.fullmatch(item)) and match[1]
        text = fill(item, values, home)
        return json_literal(text) if alone else text

    return json.dumps(filled(value), separators=(",", ":"), ensure_ascii=False)


def runs_a_script(words: Sequence[str]) -> bool:
    """Return True for any form of `sh -c TEXT`, where a value put into TEXT must not become code."""
    return len(words) > 2 and bool(_SHELL.fullmatch(" ".join(words[:2])))


def shell_options(words: Sequence[str]) -> tuple[int, str]:
    """Return how many of the words after a shell's name are its options, and the letters of the short ones."""
    count, letters = 0, ""
    while count < len(words) and words[count].startswith(("-", "+")):
        letters += words[count] if re.fullmatch(r"-\w+", words[count]) else ""
        count += 2 if _SHELL_OPTION_WITH_VALUE.fullmatch(words[count]) else 1
    return count, letters


def fill_wrapped_script(command: Sequence[str], values: Mapping[str, str]) -> list[str]:
    """Fill a command that may have a shell in it. The script sets its own variables, which `sudo` would drop."""
    words = [fill(word, values) for word in command]
    names = [word.rpartition("/")[2] for word in words]
    for at in (at for at, name in enumerate(names) if SHELL.fullmatch(name)):
        count, letters = shell_options(words[at + 1 :])
        if "c" in letters and (place := at + 1 + count) < len(words):
            script, variables = fill_script(command[place], values)
            if variables and "ssh" in names[:at]:
                raise ValueError("`ssh` would run a value in this script as code; use the step's `nodes`")
            settings = (f"{name}={shlex.quote(value)}; " for name, value in variables.items())
            words[place] = "".join(settings) + script
    return words


def fill_script(script: str, values: Mapping[str, str]) -> tuple[str, dict[str, str]]:
    """A shell script and the variables that it now needs.

    A value that a shell might act on travels in a variable, whose content a shell never runs.
    """
    variables: dict[str, str] = {}

    def replace(match: re.Match[str]) -> str:
        if match[1] is None:
            return "${"
        value = values[match[1]]
        if _HARMLESS_TO_A_SHELL.fullmatch(value):
            return value
        name = f"SPARKCTL_VALUE_{len(variables) + 1}"
        variables[name] = value
        forms = {"": '"${%s}"', '"': "${%s}", "'": "'\"${%s}\"'"}
        return forms[open_quote(script[: match.start()])] % name

    return _PLACEHOLDER.sub(replace, script), variables


def open_quote(script: str) -> str:
    closed = r"""(?:\\.|(?<!\S)#[^\n]*|'[^']*'|"(?:\\.|[^"\\])*+"|[^'"\\])*+"""
    match = re.match(closed, script, re.DOTALL)
    rest = script[match.end() :] if match else ""
    return rest[0] if rest[:1] in ("'", '"') else ""
