"""`facts.json`: everything that the checks looked at."""

import json
from typing import Any

from pydantic import TypeAdapter, ValidationError

import sparkctl
from sparkctl.checks.input import CheckInput
from sparkctl.errors import ConfigError

FORMAT = 1


def dump_facts(inputs: CheckInput) -> dict[str, Any]:
    saved = TypeAdapter(CheckInput).dump_python(inputs, mode="json", exclude_defaults=True)
    return {"format": FORMAT, "sparkctl": sparkctl.__version__, "survey": saved}


def load_facts(text: str, file: str) -> CheckInput:
    try:
        saved = json.loads(text)
    except (ValueError, RecursionError) as error:
        message = f"{file} is neither an archive of `sparkctl collect` nor its facts.json: {error}"
        raise ConfigError(message) from error
    if not isinstance(saved, dict) or not isinstance(saved.get("format"), int):
        raise ConfigError(f"{file} is not the facts.json of `sparkctl collect`")
    if (found := saved["format"]) > FORMAT:
        raise ConfigError(f"{file} has format {found}, and this sparkctl reads {FORMAT}; upgrade sparkctl")
    try:
        return TypeAdapter(CheckInput).validate_python(saved.get("survey"))
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, ["survey", *first["loc"]]))
        raise ConfigError(f"{file}: {where}: {first['msg']}") from error
