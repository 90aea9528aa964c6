"""A job's command as a workload, and where its files are."""

import glob
import os
import posixpath
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from sparkctl.config import placeholders
from sparkctl.config.profile import Job, check_placeholders
from sparkctl.config.workload import Workload
from sparkctl.errors import ConfigError
from sparkctl.plan.needs import mounted_from, on_node, working_folder
from sparkctl.wire.facts import Login

ANY_COMMAND = ("true",)
"""Stands in for the command, so that a job can be checked before its command is known."""


def as_workload(job: Job, command: Sequence[str], variables: Sequence[str]) -> Workload:
    # A script may write the job's own variables with braces, as it would anywhere else.
    words = [re.sub(r"(?<!\$)(?=\$\{SPARKCTL_(ITEM|JOB))", "$", word) for word in command]
    try:
        check_placeholders(words, [*placeholders.JOB_NAMES, *(f"vars.{name}" for name in variables)])
    except ValueError as error:
        raise ConfigError(f"the job's command: {error}") from None
    # So that `python` means the job's own, and `-m module` or `script.py` needs no program in front.
    if binary := job.build.binary:
        if words[0] == os.path.basename(binary):
            words[0] = binary
        elif words[0].startswith("-") or words[0].endswith(".py"):
            words.insert(0, binary)
    settings = {name: getattr(job, name) for name in Job.model_fields}
    return Workload(engine="command").model_copy(
        update={**settings, "class_": "burst", "command": tuple(words)}
    )


def is_sharded(job: Workload) -> bool:
    return "shard_file" in placeholders.names_in([job.command, job.env])


class Outputs(NamedTuple):
    pattern: str
    """As the node sees it."""
    folder: str
    """The part of it that is the same for every item, which the fetched files' paths leave out."""


def check_pattern(pattern: str) -> None:
    try:
        check_placeholders([pattern], ["job_id", "item", "item_number"])
    except ValueError as error:
        raise ConfigError(f"--fetch: {error}") from None


def outputs_of(pattern: str, job: Workload, login: Login, values: Mapping[str, str]) -> Outputs:
    parts = pattern.rstrip("/").split("/")
    fixed = next((at for at, part in enumerate(parts) if re.search(r"[*?[$]", part)), len(parts) - 1)
    written = "".join(f"{part}/" for part in parts[:fixed]) or "."
    inside = posixpath.join(working_folder(job, login), placeholders.expand_home(written, login.home))
    folder = mounted_from(posixpath.normpath(inside), job, login) or on_node(written, job, login)
    rest = placeholders.fill(
        "/".join(parts[fixed:]), {name: glob.escape(text) for name, text in values.items()}
    )
    return Outputs(f"{glob.escape(folder).rstrip('/')}/{rest}", folder)
