"""One tree laid over another, for `extends` and `--set`."""

from sparkctl.config import document
from sparkctl.config.document import Items, Mapping, Value, Where
from sparkctl.errors import ConfigError

# Each of these is one choice, which a later file makes afresh.
REPLACED_WHOLE = ("command", "ready")


def merge(base: Mapping, over: Mapping) -> Mapping:
    """Mappings merge, lists and scalars replace, and null deletes."""
    merged = document.mapping(over.where)
    for key in dict.fromkeys([*base, *over]):
        if key not in over:
            merged[key] = base[key]
        elif (value := over[key]) is not None:
            # The later key, so that an error points at the file that had the last word.
            latest = next(name for name in over if name == key)
            merged[latest] = _merge_value(None if key in REPLACED_WHOLE else base.get(key), value)
    return merged


def _merge_value(under: Value, over: Value) -> Value:
    if not isinstance(over, Mapping):
        return over
    return merge(under if isinstance(under, Mapping) else document.mapping(over.where), over)


def apply_setting(tree: Mapping, setting: str) -> Mapping:
    """`--set workloads.qwen.port=8001`: a dotted path and a YAML value."""
    path, equals, source = setting.partition("=")
    where = Where(f"--set {path}")
    steps = path.strip().split(".")
    if not equals or not all(steps):
        raise ConfigError(f'--set "{setting}": expected KEY=VALUE, such as vars.drafts=2')
    # To YAML `>=580` starts a block; on a command line it is plainly text.
    is_text = source.startswith((">", "@", "%", "^", "!", "*", "#", "|", "- "))
    value = document.text(source, where) if is_text else document.parse(source, where.file, numbered=False)
    return merge(tree, _overlay(tree, steps, value, where))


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
