"""`schema`, which needs neither the daemon nor a node."""

import importlib
from typing import Any

import click

from sparkctl.cli.options import common_options
from sparkctl.cli.output.terminal import print_json

MODELS = {
    "cluster": ("sparkctl.config.cluster", "Cluster"),
    "profile": ("sparkctl.config.profile", "Profile"),
    "suite": ("sparkctl.config.suite", "Suite"),
    "playbook": ("sparkctl.playbooks.playbook", "Playbook"),
}


@click.command()
@click.argument("kind", type=click.Choice(list(MODELS)))
@common_options
def schema(kind: str) -> None:
    """Print the JSON Schema of a kind of file, with which an editor completes, explains and checks its keys.

    Name the saved schema in the file's first line, as in
    `# yaml-language-server: $schema=../profile.schema.json`.

    \b
    Example:
      sparkctl schema profile > ~/.config/sparkctl/profile.schema.json
    """
    print_json(schema_of(kind))


def schema_of(kind: str) -> dict[str, Any]:
    from sparkctl.config.schema import file_schema

    return file_schema(model_of(kind))


def model_of(kind: str) -> Any:
    module, name = MODELS[kind]
    return getattr(importlib.import_module(module), name)
