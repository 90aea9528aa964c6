"""Which file a name stands for. Shell completion uses this too, so it imports nothing heavy."""

import os
from pathlib import Path

from sparkctl.errors import ConfigError
from sparkctl.home import Home, shipped

SUFFIXES = (".yml", ".yaml")


def named_files(home: Home, kind: str) -> dict[str, Path]:
    """Return the `profiles` or the `playbooks` by name. The user's files shadow the shipped ones."""
    return dict(sorted((files_in(shipped(kind)) | files_in(home.config / kind)).items()))


def files_in(folder: Path) -> dict[str, Path]:
    return {file.stem: file for file in yaml_files(folder)}


def is_path(word: str) -> bool:
    """Tell a file's path from a name."""
    return "/" in word or word.lower().endswith(SUFFIXES)


def twins(file: Path) -> list[Path]:
    """List the other files beside a file that have its name, as `a.yml` has that of `a.yaml`."""
    same = [other for other in yaml_files(file.parent) if other.stem == file.stem]
    return [other for other in same if other != file] if file in same else []


def refuse_twins(file: Path) -> None:
    for twin in twins(file):
        raise ConfigError(f'{file}: {twin.name} beside it is called "{file.stem}" too; remove or rename one')


def yaml_files(folder: Path) -> list[Path]:
    try:
        names = sorted(os.listdir(folder))
    except OSError:
        return []
    # Editors and macOS leave hidden files beside the real ones.
    return [folder / name for name in names if name.lower().endswith(SUFFIXES) and not name.startswith(".")]
