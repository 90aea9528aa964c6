"""A file's JSON Schema. It describes what is typed, where a model describes what that becomes.

An editor sees `8000` as a number and `on` as text, and the loader takes either for both. Any key may be empty.
"""

import ast
import inspect
import itertools
import textwrap
from collections.abc import Callable
from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import GenerateJsonSchema

from sparkctl import units
from sparkctl.config.explain import OWN_KEYS
from sparkctl.config.profile import Profile
from sparkctl.config.values import TEXT, Schema, any_case

NULL = {"type": "null"}
EXTENDS = {
    "description": "A profile to build on, or a list of them. Mappings merge, lists and scalars replace, and "
    "`null` deletes. A profile may extend the shipped one that it shadows.",
    "anyOf": [{"title": "name or list", "anyOf": [TEXT, {"type": "array", "items": TEXT}]}, NULL],
}
SHOWN: dict[str, Callable[[Any], str]] = {"time": units.show_time, "size": units.exact_size}


def file_schema(model: type[BaseModel]) -> Schema:
    schema = model.model_json_schema(schema_generator=_AsTyped, ref_template="#/definitions/{model}")
    definitions = schema.pop("$defs", {})
    schema["patternProperties"] = {
        f"^{OWN_KEYS}": {
            "description": "A key of your own, which sparkctl ignores. Use it to hold YAML anchors."
        }
    }
    if model is Profile:
        schema["properties"] = {"extends": EXTENDS, **schema["properties"]}
        # What a workload must have may come from the profile that it extends.
        whole = {"additionalProperties": {"required": definitions["Workload"].pop("required")}}
        schema |= {"if": {"required": ["extends"]}, "else": {"properties": {"workloads": whole}}}
    # The draft that editors know best.
    return {"$schema": "http://json-schema.org/draft-07/schema#", **schema, "definitions": definitions}


def descriptions(model: type[BaseModel]) -> dict[str, str]:
    """Read the docstring under each key. Pydantic could too, but it would at each start of the daemon."""
    found = {}
    for kind in reversed(model.__mro__[: model.__mro__.index(BaseModel)]):
        (definition,) = ast.parse(textwrap.dedent(inspect.getsource(kind))).body
        for key, after in itertools.pairwise(getattr(definition, "body", ())):
            match key, after:
                case ast.AnnAssign(target=ast.Name(id=name)), ast.Expr(value=ast.Constant(value=str(text))):
                    found[name] = " ".join(text.split())
    return found


class _AsTyped(GenerateJsonSchema):
    def sort(self, value: Any, parent_key: str | None = None) -> Any:
        return value

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def str_schema(self, schema: Any) -> Schema:
        return super().str_schema(schema) | TEXT

    def int_schema(self, schema: Any) -> Schema:
        typed = {"title": "whole number", "type": ["integer", "string"], "pattern": r"^[-+]?[0-9_]+$"}
        return super().int_schema(schema) | typed

    def float_schema(self, schema: Any) -> Schema:
        typed = {"title": "number", "type": ["number", "string"], "pattern": r"^[-+]?[0-9_.eE-]+$"}
        return super().float_schema(schema) | typed

    def bool_schema(self, schema: Any) -> Schema:
        words = any_case("true|false|yes|no|on|off")
        return {"title": "true or false", "type": ["boolean", "string"], "pattern": f"^({words})$"}

    def nullable_schema(self, schema: Any) -> Schema:
        return self.generate_inner(schema["schema"])

    def default_schema(self, schema: Any) -> Schema:
        return self.generate_inner(schema["schema"])

    def dict_schema(self, schema: Any) -> Schema:
        values = self.generate_inner(schema["values_schema"])
        return {"type": "object", "additionalProperties": {"anyOf": [values, NULL]}}

    def function_plain_schema(self, schema: Any) -> Schema:
        return {}

    def function_before_schema(self, schema: Any) -> Schema:
        """Also allow any text, for a setting whose type does not say what it takes."""
        inner = self.generate_inner(schema["schema"])
        return inner if schema["schema"]["type"] == "model-fields" else {"anyOf": [inner, TEXT]}

    def model_schema(self, schema: Any) -> Schema:
        model, result = schema["cls"], super().model_schema(schema)
        texts = descriptions(model)
        for name, field in model.model_fields.items():
            typed = result["properties"][field.alias or name]
            described: Schema = {"description": texts[name]} if name in texts else {}
            default = field.default
            if isinstance(default, str | int | float) and default != "":
                show = SHOWN.get(typed.get("title"))
                described["default"] = show(default) if show else default
            elif (
                default and isinstance(default, tuple) and all(isinstance(one, str | int) for one in default)
            ):
                described["default"] = list(default)
            result["properties"][field.alias or name] = described | {"anyOf": [typed, NULL]}
        validators = model.__pydantic_decorators__.model_validators.values()
        if any(validator.info.mode == "before" for validator in validators):
            # It has a short form, and may fill in its own keys.
            result.pop("required", None)
            result["type"] = ["object", *TEXT["type"]]
        return result
