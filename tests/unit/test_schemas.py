"""An editor that has the schema agrees with the loader."""

import contextlib
import functools
import json
import subprocess
from typing import ClassVar

import jsonschema
import pytest
import yaml

from sparkctl.cli.commands.schema import MODELS, schema_of
from sparkctl.config.files import load_cluster, load_profile
from sparkctl.errors import ConfigError
from sparkctl.home import shipped
from tests.support.manual import examples
from tests.support.owner import SPARKCTL
from tests.support.texts import llm


class Editor(yaml.SafeLoader):
    """Editors read YAML 1.2, in which `on` and a date are text."""

    yaml_constructors: ClassVar = yaml.SafeLoader.yaml_constructors | {
        "tag:yaml.org,2002:bool": lambda _, node: {"true": True, "false": False}.get(
            node.value.lower(), node.value
        ),
        "tag:yaml.org,2002:timestamp": lambda _, node: node.value,
    }


@functools.cache
def validator(kind):
    return jsonschema.Draft7Validator(schema_of(kind))


def complaints(kind, text):
    return [error.message for error in validator(kind).iter_errors(yaml.load(text, Editor))]


@pytest.mark.parametrize("kind", MODELS)
def test_a_schema_is_valid_and_describes_every_key(kind):
    schema = json.loads(subprocess.check_output([*SPARKCTL, "schema", kind]))

    jsonschema.Draft7Validator.check_schema(schema)
    tables = {kind: schema, **schema["definitions"]}
    keys = [(name, *entry) for name, table in tables.items() for entry in table.get("properties", {}).items()]
    assert [f"{name}.{key}" for name, key, setting in keys if not setting.get("description")] == []


@pytest.mark.parametrize("kind", MODELS)
def test_the_shipped_files_and_those_in_the_manual_pass(kind):
    files = {file.name: file.read_text() for file in shipped(f"{kind}s").glob("*.yaml")}
    named = (example for example in examples() if (example.file or "").startswith(kind))
    files |= {
        example.place: example.text for example in named if kind != "cluster" or "nodes:" in example.text
    }

    assert files
    assert {name: found for name, text in files.items() if (found := complaints(kind, text))} == {}


@pytest.mark.parametrize(
    ("kind", "text", "is_sound"),
    [
        ("cluster", "nodes: [a, 10.0.0.2, {ssh: ops@c, hcas: x, guard: watch, clock_cap_mhz: '2200'}]", True),
        ("cluster", "version: 1\nx-a: &a {warn: 8 gib}\nnodes: [a]\nguard: *a\nnotify:\ngateway: {}", True),
        ("cluster", "guard: watch", False),
        ("cluster", "nodes: []", False),
        ("cluster", "nodes: [{name: a b}]", False),
        ("cluster", "nodes: [{name: a, clock_cap: 2200}]", False),
        ("cluster", "nodes: [a]\nkernel_min_free: 4194304", False),
        ("profile", "vars: {a: 1, b: true, c: 2026-01-02}\ndescription: 5\nworkloads:", True),
        ("profile", "extends: [qwen-tp2]\nworkloads: {qwen: {env: {A: null}, memory: null}, b: null}", True),
        ("profile", "workloads: {a: {engine: Llama_CPP, class: Always-On, nodes: all}}", True),
        ("profile", "job: {nodes: [a], exclusive: yes, timeouts: {start: 1 hour 30m}}", True),
        ("profile", llm("args: [--a, 1, on, {b: [1]}]\n    env: {A: 1, B: {file: k}}\n    port: '80'"), True),
        ("profile", llm("args: --a 1\n    command: {shell: a}\n    workers: {command: a b}"), True),
        ("profile", llm("requires: {driver: 580.10}\n    docker: {mounts: /a, args: --init}"), True),
        ("profile", "workloads: {a: {model: b}}", False),
        ("profile", "workloads: {a: {engine: vlm}}", False),
        ("profile", "workload: {}", False),
        *[
            ("profile", llm(line), False)
            for line in (
                "prot: 1",
                "port: 70000",
                "port: http",
                "nodes: 17",
                "exclusive: maybe",
                "memory: {reserve: 28}",
                "timeouts: {start: 5 weeks}",
                "requires: {driver: newest}",
                "args: {--a: 1}",
                "command: {shel: a}",
                "env: [A=1]",
                "env: {A-B: 1}",
                "env: {A: {b: 1}}",
            )
        ],
    ],
    ids=lambda value: str(value)[-40:],
)
def test_the_schema_and_the_loader_agree(home, kind, text, is_sound):
    (home.cluster_file if kind == "cluster" else home.config / "profiles/it.yaml").write_text(text)

    with contextlib.nullcontext() if is_sound else pytest.raises(ConfigError):
        load_cluster(home) if kind == "cluster" else load_profile(home, "it")
    assert (complaints(kind, text) == []) == is_sound, complaints(kind, text)
