"""Applies mods to an image with `docker build`, which leaves the image's own configuration as it was."""

import base64
import json
import os
import re
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from sparkctl.node import builds, containers, files, host
from sparkctl.wire.artifacts import Artifact, private_tag
from sparkctl.wire.mods import ApplyMods, FindPatched, ModFolder

PLACE = "/workspace/mods/"
LAST_LINES = 15
# Through bash where there is one, since a mod without a #! line is written for it.
# On one stream, since Docker keeps no order between two, and the last line here must come last.
RUN = (
    f'export WORKSPACE_DIR="$PWD"; exec 2>&1; cd "{PLACE}$0" && "$(command -v bash || echo sh)" -c ./run.sh'
    ' || { echo "sparkctl: the mod $0 exited with code $?"; exit 1; }'
)
FAILED = re.compile(r"sparkctl: (the mod .* exited with code \d+)$")
SCRIPT = re.compile(r"export WORKSPACE_DIR=.*exit 1; \}")
# The older builder's, then BuildKit's, which puts a time before what a step prints.
ACCOUNT = re.compile(r"Step \d+/| ---> |Sending build|Removing intermediate|-+$|#\d+ (?!\d+\.\d+ |ERROR)")


def find(request: FindPatched) -> Artifact:
    return containers.find_image(private_tag(request.key))


def apply(request: ApplyMods) -> Artifact:
    # A cancelled `up` leaves its build running, and the next one takes that result.
    with files.locked(host.state_dir() / "mods.lock"):
        if find(FindPatched(request.key)).error:
            _build(request)
    return find(FindPatched(request.key))


def _build(request: ApplyMods) -> None:
    with tempfile.TemporaryDirectory(dir=host.state_dir(), prefix="mods-") as folder:
        for number, mod in enumerate(request.mods):
            _unpack(mod, Path(folder, str(number), mod.name))
        Path(folder, "Dockerfile").write_text(_dockerfile(private_tag(request.base), request.mods))
        builds.note_image(request.key)
        argv = ["docker", "build", "--force-rm", "--network", "host", "-t", private_tag(request.key)]
        output = host.run([*argv, folder], timeout=request.seconds)
    if output.code is None:
        raise host.NodeError(f"the mods did not finish within {request.seconds:g}s; raise `timeouts.start`")
    if output.code != 0:
        raise host.NodeError(_what_failed((output.out + output.err).splitlines()))


def _unpack(mod: ModFolder, folder: Path) -> None:
    for file in mod.files:
        path = folder / file.path
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(base64.b64decode(file.base64))
        path.chmod(0o755 if file.executable else 0o644)
    # Whatever this account's umask, since the engine may not run as root.
    for inner, _, _ in os.walk(folder):
        os.chmod(inner, 0o755)


def _dockerfile(base: str, mods: Sequence[ModFolder]) -> str:
    lines = []
    for number, mod in enumerate(mods):
        lines += [f"COPY {number}/ {PLACE}", f"RUN {json.dumps(['/bin/sh', '-c', RUN, mod.name])}"]
    if user := containers.user_of(base):
        # With its group, or BuildKit may fail to look that up in the image.
        lines = ["USER 0:0", *lines, f"USER {user}"]
    return "\n".join([f"FROM {base}", *lines, ""])


def _what_failed(lines: list[str]) -> str:
    """The mod's own last words, or Docker's error, without its account of the steps."""
    cause = "docker build failed"
    for position, line in enumerate(lines):
        if match := FAILED.search(line):
            cause, lines = match[1], lines[:position]
            break
    told = [SCRIPT.sub("run.sh", line) for line in lines if line.strip() and not ACCOUNT.match(line)]
    return "\n  | ".join([cause, *(line[:400] for line in told[-LAST_LINES:])])


HANDLERS: dict[type, Callable[[Any], object]] = {FindPatched: find, ApplyMods: apply}
