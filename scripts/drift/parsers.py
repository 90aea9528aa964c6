"""Hands derived command lines, and the flags that sparkctl knows, to the engines' own parsers."""

import json
import os
import re
import subprocess
import tempfile
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from scripts.drift.launches import Launch
from scripts.drift.packages import WHEELS, Package
from scripts.drift.texts import Finding
from sparkctl.engines import names
from tests.engines.pieces import vllm as venv
from tests.lab.errors import LabError

IN_ENGINE = Path(__file__).with_name("in_engine.py")
DEADLINE = 900


def check(package: Package, launches: Sequence[Launch]) -> Iterable[Finding]:
    return (
        ask_parser(package, launches)
        if package.name in WHEELS
        else look_up_flags(package.archive(), launches)
    )


def ask_parser(package: Package, launches: Sequence[Launch]) -> list[Finding]:
    """Every version runs on the libraries that the pinned vLLM is installed with."""
    venv.PIECE.ensure()
    options = names.options_of({"vllm": names.vllm, "sglang": names.sglang}[package.name])
    questions = {
        "launches": [(launch.name, launch.words) for launch in launches],
        "options": [(one.names, one.spellings) for one in options if one.source.project == package.name],
    }
    path = "" if package == ("vllm", venv.VERSION) else str(package.unpacked())
    env = os.environ | {"PYTHONPATH": path, "HF_HUB_OFFLINE": "1", "VLLM_NO_USAGE_STATS": "1"}
    with tempfile.TemporaryDirectory() as folder:
        asked, answered = Path(folder, "questions.json"), Path(folder, "answers.json")
        asked.write_text(json.dumps(questions))
        # -P keeps this folder's modules from shadowing the engine's.
        argv = [venv.PIECE.path / "bin/python", "-P", IN_ENGINE, package.name, asked, answered]
        done = subprocess.run(argv, env=env, cwd=folder, capture_output=True, text=True, timeout=DEADLINE)
        if not answered.exists():
            raise LabError(f"the parser of {package} could not run:\n{done.stderr[-1500:]}")
        return [Finding(*problem) for problem in json.loads(answered.read_text())]


def look_up_flags(package: Path, launches: Sequence[Launch]) -> Iterator[Finding]:
    """llama-server dials its workers while it parses, so its flags are only looked up in the parser's source."""
    with zipfile.ZipFile(package) as archive:
        parser = archive.read(names.llamacpp.SERVER).decode()
    for launch in launches:
        flags = (word for word in launch.words if re.fullmatch(r"--?[a-z][\w-]*", word))
        if unknown := [flag for flag in flags if f'"{flag}"' not in parser]:
            yield Finding(launch.name, f"unrecognized arguments: {' '.join(unknown)}")
