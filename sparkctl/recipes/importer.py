"""Writes converted recipes into the owner's `profiles/`, never over a file that is there."""

import itertools
import os
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from sparkctl.config.folders import SUFFIXES, files_in
from sparkctl.errors import ConfigError, Exit, Refused, SparkctlError
from sparkctl.home import Home, shipped
from sparkctl.plan.catalog import check_files
from sparkctl.recipes.convert import convert
from sparkctl.recipes.profile_text import ORIGIN, one_line, profile_text
from sparkctl.recipes.recipe import NotARecipe


@dataclass
class Outcome:
    recipe: str
    state: str = "failed"
    """Or `imported`, `replaced`, `unchanged`, `refused`, or for another kind of file in a folder, `skipped`."""
    profile: str | None = None
    file: str | None = None
    warnings: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    error: str | None = None


def import_recipes(home: Home, paths: Sequence[Path], *, force: bool) -> Iterator[Outcome]:
    """Yield an outcome for each recipe. A bad one does not hold up the others."""
    written: set[str] = set()
    for path in paths:
        for file in _candidates(path) if path.is_dir() else [path]:
            outcome = Outcome(str(file))
            try:
                _import(home, file, outcome, written, force)
            except SparkctlError as error:
                is_other = isinstance(error, NotARecipe) and file != path
                state = "skipped" if is_other else "refused" if isinstance(error, Refused) else "failed"
                outcome = Outcome(str(file), state, error=str(error))
            except OSError as error:
                reason = f"{error.filename}: {error.strerror}"
                outcome = Outcome(str(file), error=f"cannot import {file}: {reason}")
            yield outcome


def exit_of(outcomes: Sequence[Outcome]) -> Exit:
    states = {outcome.state for outcome in outcomes} - {"skipped"}
    if not states:
        raise ConfigError("there is no recipe in it; a recipe is a .yaml file with a `model`")
    if "failed" in states:
        return Exit.USAGE
    if "refused" in states:
        return Exit.FAILED if states & {"imported", "replaced"} else Exit.REFUSED
    return Exit.OK


def _candidates(folder: Path) -> list[Path]:
    """List a folder's YAML files, the shallowest first, so that those get the plain names."""
    found = (file for file in folder.rglob("*") if file.suffix.lower() in SUFFIXES and file.is_file())
    shown = (file for file in found if not any(name[0] == "." for name in file.relative_to(folder).parts))
    return sorted(shown, key=lambda file: (len(file.parts), file))


def _import(home: Home, recipe: Path, outcome: Outcome, written: set[str], force: bool) -> None:
    folder, source = home.config / "profiles", Path(os.path.abspath(recipe))
    conversion = convert(recipe, folder)
    text = profile_text(conversion, str(source))
    folder.mkdir(parents=True, exist_ok=True)
    name, there = _name(folder, source, text, written)
    file = there or folder / f"{name}.yaml"
    outcome.profile, outcome.file = name, str(file)
    outcome.warnings, outcome.notes = (list(map(one_line, said)) for said in conversion[1:])
    if name != _stem(source):
        outcome.notes.append(f"it is called {name}, since {_stem(source)} came from another recipe")
    if name in files_in(shipped("profiles")):
        outcome.notes.append(f"it takes the place of the shipped profile {name}")
    if there and _parts(_read(there))[1] == _parts(text)[1]:
        outcome.state = "unchanged"
    elif there and not force:
        raise Refused(
            f"cannot import {recipe}: {there} is there already, and differs; "
            "rename one of them, or replace it with --force, which keeps a copy"
        )
    else:
        _write(home, text, file, outcome)
    written.add(name)


def _name(folder: Path, source: Path, text: str, written: set[str]) -> tuple[str, Path | None]:
    """Choose a name, and return it with the file that has it. Recipes in different folders often share a stem."""
    stem, taken, (origin, body) = _stem(source), files_in(folder), _parts(text)
    longer = f"{stem}-{source.parent.name}"
    for name in itertools.chain([stem, longer], (f"{longer}-{count}" for count in itertools.count(2))):
        if name not in taken:
            return name, None
        their_origin, their_body = _parts(_read(taken[name]))
        is_anothers = their_origin.startswith(ORIGIN) and their_origin != origin
        if their_body == body or not (is_anothers or name in written):
            return name, taken[name]
    raise AssertionError


def _stem(source: Path) -> str:
    return source.stem.lstrip(".") or "recipe"


def _read(file: Path) -> str:
    return file.read_text("utf-8-sig", errors="replace") if file.is_file() else ""


def _parts(text: str) -> tuple[str, str]:
    """Split a profile's text into the line that says where it came from, and the rest."""
    return text.partition("\n")[::2]


def _write(home: Home, text: str, file: Path, outcome: Outcome) -> None:
    """Write a profile aside, check it, and only then give it its name."""
    with tempfile.NamedTemporaryFile(
        "w", encoding="utf-8", dir=file.parent, prefix=".", suffix=".yaml"
    ) as aside:
        aside.write(text)
        aside.flush()
        os.fsync(aside.fileno())
        checked = check_files(home, [aside.name])[-1]
        if checked["error"]:
            problem = checked["error"].removeprefix(aside.name).partition(" ")[2].replace(aside.name, "")
            raise ConfigError(f"cannot import {outcome.recipe}: its profile would not load: {problem}")
        outcome.notes += checked["notes"]
        outcome.state = "imported"
        if os.path.lexists(file):
            copies = (Path(f"{file}.bak{count or ''}") for count in itertools.count())
            copy = file.rename(next(path for path in copies if not os.path.lexists(path)))
            outcome.notes.append(f"the file that was there is kept as {copy}")
            outcome.state = "replaced"
        os.link(aside.name, file)  # unlike a rename, this fails if something has appeared there
