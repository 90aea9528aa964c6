"""A recipe's file, with those that it includes."""

import contextlib
from pathlib import Path
from typing import Annotated, Any

import yaml
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from sparkctl.config import document
from sparkctl.config.document import Items, Mapping, Text, Value
from sparkctl.config.explain import validate
from sparkctl.config.folders import SUFFIXES
from sparkctl.errors import ConfigError

MAX_INCLUDED = 16
REPLACED_BY_KEY = ("defaults", "env")


class NotARecipe(ConfigError):
    pass


class Unconvertible(Exception):
    """What is wrong with the recipe's command."""


def typed(value: Any) -> Any:
    """Give values their YAML 1.1 types, as the recipe's own tool did: 0.70 is 0.7, and `on` is True."""
    if isinstance(value, dict):
        return {typed(key): typed(item) for key, item in value.items()}
    if isinstance(value, list):
        return [typed(item) for item in value]
    if isinstance(value, Text) and not value.quoted:
        loader = yaml.SafeLoader("")
        tag = loader.resolve(yaml.ScalarNode, value, (True, False))  # type: ignore[no-untyped-call]
        if tag.endswith(("bool", "int", "float")):
            with contextlib.suppress(ValueError):
                return loader.construct_object(yaml.ScalarNode(tag, str(value)))
    return str(value) if isinstance(value, str) else value


def _listed(value: Any) -> Any:
    return [item for item in value if item is not None] if isinstance(value, list) else [value]


def _variables(value: Any) -> Any:
    """Also as Compose writes them, a list of NAME=VALUE."""
    if isinstance(value, list) and all(isinstance(item, str) and "=" in item for item in value):
        return dict(item.split("=", 1) for item in value)
    return typed(value)


Values = Annotated[dict[Any, Any], BeforeValidator(typed)]
Variables = Annotated[dict[Any, Any], BeforeValidator(_variables)]
Names = Annotated[list[str], BeforeValidator(_listed)]
Hooks = Annotated[list[Any], BeforeValidator(_listed)]
Count = Annotated[int, Field(ge=1)]


class Section(BaseModel):
    """The format lets unknown keys pass. They are kept, to be named."""

    model_config = ConfigDict(extra="allow", frozen=True)

    @property
    def others(self) -> dict[str, Any]:
        return {key: value for key, value in (self.model_extra or {}).items() if value not in ("", [], {})}


class Override(Section):
    when: Values
    defaults: Values = Field(default_factory=dict)
    env: Variables = Field(default_factory=dict)
    container: str = ""


class Executor(Section):
    user: str = ""
    privileged: bool = False
    cap_add: Names = Field(default_factory=list)
    security_opt: Names = Field(default_factory=list)
    devices: Names = Field(default_factory=list)
    volumes: Names = Field(default_factory=list)
    ulimit: Names = Field(default_factory=list)
    labels: dict[str, str] | Names = Field(default_factory=list)
    shm_size: str = ""
    ipc: str = ""
    memory_limit: str = ""


class Readiness(Section):
    port_timeout_s: float | None = None
    health_timeout_s: float | None = None
    inference: bool = True


class Recipe(Section):
    recipe_version: str = "2"
    name: str = ""
    description: str = ""
    metadata: Values = Field(default_factory=dict)
    model: str = ""
    model_revision: str = ""
    runtime: str = ""
    container: str = ""
    mode: str = "auto"
    min_nodes: Count = 1
    max_nodes: Count | None = None
    cluster_only: bool = False
    solo_only: bool = False
    defaults: Values = Field(default_factory=dict)
    env: Variables = Field(default_factory=dict)
    command: str = ""
    mods: Names = Field(default_factory=list)
    pre_exec: Hooks = Field(default_factory=list)
    post_exec: Hooks = Field(default_factory=list)
    post_commands: Hooks = Field(default_factory=list)
    executor: str = "docker"
    executor_config: Executor = Executor()
    readiness: Readiness = Readiness()
    runtime_config: Values = Field(default_factory=dict)
    runtime_cache: Annotated[Any, BeforeValidator(typed)] = True
    overrides: list[Override] = Field(default_factory=list)

    @property
    def is_eugr(self) -> bool:
        return self.recipe_version == "1"

    @property
    def brings_model(self) -> bool:
        """False where the weights are in the image."""
        section = typed(self.others.get("distribution_config"))
        models = section.get("models") if isinstance(section, dict) else None
        return not isinstance(models, dict) or models.get("enabled") is not False


def read_recipe(file: Path, notes: list[str]) -> tuple[Recipe, Mapping]:
    tree = _with_includes(file, notes, ())
    if not (tree.get("model") or (tree.get("container") and tree.get("command"))):
        how = "it is a profile already" if "workloads" in tree else "it has no `model`"
        raise NotARecipe(f"{file}: this is not a recipe: {how}")
    for key in ("executor_config", "readiness"):
        if isinstance(section := tree.get(key), Mapping):
            tree[key] = _merge(document.mapping(section.where), section)
    return validate(Recipe, _merge(document.mapping(tree.where), tree)), tree


def _with_includes(file: Path, notes: list[str], children: tuple[Path, ...]) -> Mapping:
    def repeated(key: Text) -> None:
        notes.append(f'"{key}" is set twice, and the one on line {key.where.line} of {file.name} counts')

    tree = document.read(file, repeated=repeated)
    if (name := tree.pop("include", None)) is None:
        return tree
    if not isinstance(name, Text):
        raise ConfigError(f"{name.where}: include: expected the name of one recipe")
    # A registry is never asked, so its recipe counts only as a copy beside this one.
    stem = name.rpartition("/")[2] if name.startswith("@") else name
    beside = (file.parent / f"{stem}{suffix}" for suffix in ("", *SUFFIXES))
    if "/" in stem or not (base := next((path for path in beside if path.is_file()), None)):
        raise ConfigError(f'{name.where}: include: there is no "{stem}" beside this file; copy it there')
    if base in (*children, file) or len(children) >= MAX_INCLUDED:
        chain = " includes ".join(link.stem for link in (*children, file, base))
        raise ConfigError(f"{name.where}: include: goes in a circle, or over {MAX_INCLUDED} deep: {chain}")
    return _merge(_with_includes(base, notes, (*children, file)), tree)


def _merge(base: Mapping, over: Mapping, *, deep: bool = True) -> Mapping:
    """Merge an include. Unlike a profile's `extends`, it replaces each default whole, and joins the overrides."""
    merged = document.mapping(over.where)
    merged.update(base)
    for key, value in over.items():
        under: Value = merged.get(key)
        if value is None:
            merged.pop(key, None)
        elif deep and isinstance(under, Mapping) and isinstance(value, Mapping):
            merged[key] = _merge(under, value, deep=key not in REPLACED_BY_KEY)
        else:
            if key == "overrides" and isinstance(under, Items) and isinstance(value, Items):
                value[:0] = under
            merged[key] = value
    return merged
