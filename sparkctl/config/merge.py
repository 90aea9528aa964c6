"""One tree laid over another, for `extends` and `--set`."""

from sparkctl.config import document
from sparkctl.config.document import Items, Mapping, Text, Value, Where
from sparkctl.errors import ConfigError

# Each of these is one choice, which a later file makes afresh.
REPLACED_WHOLE = ("command", "ready")
TEXT_SECTIONS = ("env", "vars")


def merge(base: Mapping, over: Mapping, section: str = "") -> Mapping:
    """Mappings merge, lists and scalars replace, and null deletes. An empty section changes nothing."""
    merged = document.mapping(over.where)
    # The later key, so that an error points at the file that had the last word.
    latest = {key: key for key in over}
    for key in dict.fromkeys([*base, *over]):
        if key not in over or _is_empty_section(latest[key], base.get(key), section):
            if key in base:
                merged[key] = base[key]
        elif isinstance(value := over[key], Mapping):
            under = base.get(key)
            if key in REPLACED_WHOLE or not isinstance(under, Mapping):
                under = document.mapping(value.where)
            merged[latest[key]] = merge(under, value, key)
        elif value is not None:
            merged[latest[key]] = value
    return merged


def without_nulls(tree: Mapping) -> Mapping:
    return merge(document.mapping(tree.where), tree)


def _is_empty_section(key: str, inherited: Value, section: str) -> bool:
    """Return True if nothing follows a key, as when its lines are commented out. Refuse where that is unclear."""
    if not (isinstance(key, Text) and key.left_empty):
        return False
    if section in TEXT_SECTIONS:
        raise ConfigError(f'{key.where}: {key} has no value; write "" for empty text, or null for none')
    # A file that a failed save cut short here must not come to mean that nothing runs.
    if section == "workloads" and inherited is None:
        raise ConfigError(f"{key.where}: {key} has no settings; give it an `engine`, or leave it out")
    if isinstance(inherited, Text):
        raise ConfigError(f'{key.where}: {key} has no value; give one, or null to delete "{inherited}"')
    return True


def apply_setting(tree: Mapping, setting: str) -> Mapping:
    """Apply one `--set`, which is a dotted path and a YAML value, as in `workloads.qwen.port=8001`."""
    where = Where(f"--set {setting.partition('=')[0]}")
    return merge(tree, _overlay(tree, *parse_setting(setting), where))


def parse_setting(setting: str) -> tuple[list[str], Value]:
    path, equals, source = setting.partition("=")
    where = Where(f"--set {path}")
    steps = path.strip().split(".")
    if not equals or not all(steps):
        raise ConfigError(f'--set "{setting}": expected KEY=VALUE, such as vars.drafts=2')
    # To YAML `>=580` starts a block; on a command line it is plainly text.
    is_text = source.startswith((">", "@", "%", "^", "!", "*", "#", "|", "- "))
    value = document.text(source, where) if is_text else document.parse(source, where.file, numbered=False)
    return steps, value


def _overlay(under: Value, steps: list[str], value: Value, where: Where) -> Mapping:
    step, *rest = steps
    overlay = document.mapping(where)
    below = under.get(step) if isinstance(under, Mapping) else None
    if rest and isinstance(below, Items):
        raise ConfigError(f'{where}: "{step}" is a list, which is set whole, as in {step}=[a, b]')
    if rest:
        # A key that is only passed through keeps its own place in the file.
        keys = under if isinstance(under, Mapping) else ()
        key = next((key for key in keys if key == step), document.text(step, where))
        overlay[key] = _overlay(below, rest, value, where)
    else:
        overlay[document.text(step, where)] = value
    return overlay
