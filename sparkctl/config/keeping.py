"""`releases keep`: the edit that puts a trial's settings into its profile's file."""

import difflib
import itertools
import shutil
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import yaml

from sparkctl.config.document import Mapping, Value
from sparkctl.config.editing import with_value
from sparkctl.config.explain import validate
from sparkctl.config.files import load_profile, merged_tree
from sparkctl.config.merge import REPLACED_WHOLE, parse_setting
from sparkctl.config.profile import Profile
from sparkctl.config.reader import Misread
from sparkctl.config.short_keys import in_full
from sparkctl.errors import ConfigError, Refused, SparkctlError
from sparkctl.home import Home, shipped
from sparkctl.text import decode_text


class Edit(NamedTuple):
    file: Path
    text: str
    diff: str
    """Empty if the file has the settings already."""


def plan_edit(home: Home, name: str, settings: Sequence[str]) -> Edit:
    """Work out the edit. A shipped profile is left alone, and gets a file of the owner's that extends it."""
    wanted = load_profile(home, name, settings)
    is_shipped = wanted.file.parent == shipped("profiles")
    file = home.config / "profiles" / wanted.file.name if is_shipped else wanted.file
    old = "" if is_shipped else decode_text(file.read_bytes(), str(file))
    if load_profile(home, name).settings == wanted.settings:
        return Edit(wanted.file, old, "")
    text, tree = old or f"extends: {name}\n", merged_tree(home, wanted.file)
    try:
        for setting in settings:
            for path, value in _leaves(*parse_setting(in_full(tree, setting))):
                text = with_value(text, path, value)
        is_right = validate(Profile, merged_tree(home, file, text)) == wanted.settings
    except (yaml.YAMLError, Misread, ConfigError):
        is_right = False
    if not is_right:
        raise Refused(
            f"cannot edit {file} without changing more than these settings; put them in by hand: {' '.join(settings)}"
        )
    lines = difflib.unified_diff(old.splitlines(), text.splitlines(), str(file), str(file), lineterm="")
    return Edit(file, text, "\n".join(lines))


def _leaves(path: Sequence[str], value: Value) -> Iterator[tuple[Sequence[str], Value]]:
    """List each single value in a setting, since `--set` merges a mapping key by key."""
    if isinstance(value, Mapping) and value and path[-1] not in REPLACED_WHOLE:
        for key, inner in value.items():
            yield from _leaves([*path, key], inner)
    else:
        yield path, value


def make_edit(edit: Edit) -> Path | None:
    """Save the file, and return the copy of the old one."""
    file, backup = edit.file.resolve(), None
    try:
        if file.exists():
            stem = f"{edit.file.name}.{time.strftime('%Y%m%d-%H%M%S')}"
            names = (edit.file.with_name(f"{stem}{f'-{n}' if n else ''}.bak") for n in itertools.count())
            shutil.copy2(file, backup := next(name for name in names if not name.exists()))
        file.parent.mkdir(exist_ok=True)
        newline = "\r\n" if backup and b"\r\n" in backup.read_bytes() else "\n"
        with tempfile.NamedTemporaryFile(
            "w", encoding="utf-8", newline=newline, dir=file.parent, prefix=".", delete=False
        ) as aside:
            aside.write(edit.text)
        if backup:
            shutil.copymode(backup, aside.name)
        Path(aside.name).replace(file)
    except OSError as error:
        raise SparkctlError(f"cannot save {edit.file}: {error.strerror}") from error
    return backup
