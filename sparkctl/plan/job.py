"""A job's command, as a workload."""

import os
import re
from collections.abc import Sequence

from sparkctl.config import placeholders
from sparkctl.config.profile import Job, check_placeholders
from sparkctl.config.workload import Workload
from sparkctl.errors import ConfigError

ANY_COMMAND = ("true",)
"""To check a job before its command is known."""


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
