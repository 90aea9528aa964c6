"""`python -m scripts.reference`: writes docs/reference/ from the commands' help and the settings' docstrings."""

import inspect
import re
from pathlib import Path

import click

from sparkctl.cli.commands import SECTIONS
from sparkctl.cli.commands.schema import MODELS, schema_of
from sparkctl.cli.main import cli

FOLDER = Path(__file__).parents[1] / "docs/reference"
GENERATED = (
    "<!-- Written by `python -m scripts.reference`. Change the docstrings in the code, and run it again. -->"
)
SHARED_OPTIONS = ("--home", "--json", "--debug", "--help")
FILES = {
    "cluster": "cluster.yaml",
    "profile": "profiles/NAME.yaml",
    "suite": "suite.yaml",
    "playbook": "playbooks/NAME.yaml",
}


def table(header, rows):
    cells = [[cell.replace("|", r"\|") for cell in row] for row in [header, ["---"] * len(header), *rows]]
    return "\n".join(f"| {' | '.join(row)} |" for row in cells)


def page(*parts):
    return "\n\n".join(filter(None, [GENERATED, *parts])) + "\n"


def contexts(parent=None):
    """One for each command below `parent`, each followed by those of its subcommands."""
    parent = parent or click.Context(cli, info_name="sparkctl")
    for name in parent.command.list_commands(parent):
        command = parent.command.get_command(parent, name)
        if command and not command.hidden:
            yield (context := click.Context(command, parent, name))
            if isinstance(command, click.Group):
                yield from contexts(context)


def prose(text):
    """Help is written for a terminal, where options and placeholders need no marks."""
    bare = r"(`[^`]*`)|(?<![\w-])(--[a-z][\w-]*|\$\{[^}]*\}|\$\w+[\w/-]*)"
    return re.sub(bare, lambda match: match[1] or f"`{match[2]}`", " ".join(text.split()))


def options(context, left_out=()):
    records = (
        one.get_help_record(context) for one in context.command.params if isinstance(one, click.Option)
    )
    rows = [
        [f"`{usage}`", prose(text)]
        for usage, text in filter(None, records)
        if usage.split()[0] not in left_out
    ]
    return rows and table(["Option", "Meaning"], rows)


def described(command):
    for paragraph in inspect.cleandoc(command.help).split("\n\n"):
        first, *lines = paragraph.splitlines()
        if first != "\b":
            yield prose(paragraph)
        elif lines[0].startswith("Example"):
            yield "```sh\n" + inspect.cleandoc("\n" + "\n".join(lines[1:])) + "\n```"
        else:
            yield "```text\n" + "\n".join(lines) + "\n```"


def commands():
    root = click.Context(cli, info_name="sparkctl")
    rows = [
        [heading if name == next(iter(section)) else "", f"[`{name}`](#{name})", line]
        for heading, section in SECTIONS.items()
        for name, line in section.items()
    ]
    parts = [
        "# Command reference",
        "This page lists every command and option. [Scripting](scripting.md) has the exit codes and JSON keys.",
        table(["", "Command", "Does"], rows),
        "These options may stand before a command's name or after it. `sparkctl --version` gives the version.",
        options(root, ["--version"]),
    ]
    for context in contexts():
        words = context.command_path.split()
        usage = " ".join([*words, *context.command.collect_usage_pieces(context)])
        parts += [f"{'#' * len(words)} {' '.join(words[1:])}", f"`{usage}`"]
        parts += [*described(context.command), options(context, SHARED_OPTIONS)]
    return page(*parts)


def settings_in(schema):
    """The name of the settings that a key holds, and what stands between the key and them."""
    if "$ref" in schema:
        return schema["$ref"].rpartition("/")[2], ""
    inner = [(form, "") for form in schema.get("anyOf", ())]
    inner += [
        (schema[key], step)
        for key, step in (("items", "[]"), ("additionalProperties", ".NAME"))
        if schema.get(key)
    ]
    return next(((found[0], step + found[1]) for form, step in inner if (found := settings_in(form))), None)


def takes(schema):
    if "enum" in schema:
        return ", ".join(f"`{value}`" for value in schema["enum"])
    if "minimum" in schema:
        return (
            f"{schema['minimum']} to {schema['maximum']}"
            if "maximum" in schema
            else f"{schema['minimum']} or more"
        )
    if "anyOf" in schema and "title" not in schema:
        return " or ".join(dict.fromkeys(takes(form) for form in schema["anyOf"] if form != {"type": "null"}))
    return schema.get("title") or {"array": "list"}.get(schema.get("type"), "mapping")


def shown(default):
    if isinstance(default, list):
        return f"`[{', '.join(map(str, default))}]`"
    return "" if default is None else f"`{str(default).lower() if isinstance(default, bool) else default}`"


def sections(settings, definitions, path, first_seen):
    """A table for these settings, then one for each that they hold and that has none yet."""
    rows, held = [], []
    for key, schema in settings["properties"].items():
        kind = takes(schema)
        if found := settings_in(schema):
            name, step = found
            if name not in first_seen:
                first_seen[name] = f"{path}.{key}{step}".lstrip(".")
                held.append(name)
            anchor = re.sub(r"[^\w-]", "", first_seen[name].lower())
            kind = f"[{kind}](#{anchor})"
        rows.append([f"`{key}`", kind, shown(schema.get("default")), schema.get("description", "")])
    yield " ".join(settings.get("description", "").split())
    yield table(["Key", "Takes", "Default", "Meaning"], rows)
    for name in held:
        yield f"### `{first_seen[name]}`"
        yield from sections(definitions[name], definitions, first_seen[name], first_seen)


def configuration():
    parts = [
        "# Configuration reference",
        "Every key of every file. [Profiles](profiles.md) has examples, the placeholders, and how sizes, times "
        "and files are written.",
    ]
    first_seen = {}
    for kind in MODELS:
        schema = schema_of(kind)
        parts += [f"## `{FILES[kind]}`", *sections(schema, schema["definitions"], "", first_seen)]
    return page(*parts)


PAGES = {"commands.md": commands, "configuration.md": configuration}

if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    for name, write in PAGES.items():
        (FOLDER / name).write_text(write(), encoding="utf-8")
