"""The `docker run` that makes an engine a container's main process."""

import csv
import dataclasses
import io
import posixpath
from collections.abc import Mapping
from typing import NamedTuple

from sparkctl.config import placeholders
from sparkctl.engines.base import Seat
from sparkctl.plan.needs import KEEP_ENTRYPOINT, is_path, mounted_from, mounts, on_node
from sparkctl.plan.release import Placed
from sparkctl.wire import SECRET
from sparkctl.wire.artifacts import Artifact
from sparkctl.wire.facts import Login
from sparkctl.wire.ranks import FORMAT, Labels, input_path, rank_id

# No restart policy, because a rank that restarts alone cannot rejoin; no --rm, which would take the log.
ALWAYS = ("-d", "--init", "--restart", "no", "--pull", "never", "--gpus", "all", "--network", "host")
BOUNDED_LOG = ("--log-driver", "json-file", "--log-opt", "max-size=64m", "--log-opt", "max-file=2")
LIMITS = ("--ulimit", "memlock=-1:-1", "--ulimit", "stack=67108864", "--cap-add", "IPC_LOCK")


class DockerRun(NamedTuple):
    argv: list[str]
    env: dict[str, str]
    """For the `docker` command itself: the secrets, which would show in argv."""


def name_of(labels: Labels) -> str:
    return f"sparkctl-{rank_id(labels)}"


def docker_run(
    placed: Placed,
    seat: Seat,
    labels: Labels,
    login: Login,
    model: Artifact,
    also_at: Mapping[str, str],
    image: str,
    argv: list[str],
    env: dict[str, str],
) -> DockerRun:
    """`also_at` gives second places in the container for the model's folders."""
    docker = seat.workload.docker
    options = [*ALWAYS, "--name", name_of(labels), *LIMITS, *BOUNDED_LOG, *placed.engine.docker_options]
    for name, value in {**dataclasses.asdict(labels), "format": FORMAT}.items():
        options += [] if value is None else ["--label", f"sparkctl.{name}={value}"]
    # At a user's last logout, logind deletes what that user has in the host's shared memory.
    options += ["--user", docker.user, "--shm-size", "32g"] if docker.user else ["--ipc", "host"]
    if seat.size > 1 and seat.link.rails:
        options += ["--device", "/dev/infiniband"]
    options += _mount_options(seat, login, model)
    for target, folder in also_at.items():
        options += _read_only(folder, target)
    if labels.item is not None:
        options += _read_only(posixpath.dirname(input_path(login.state_dir, rank_id(labels))))
    if seat.workload.cwd:
        options += ["-w", placeholders.expand_home(seat.workload.cwd, login.home)]
    secrets = {name: value for name, value in env.items() if value.startswith(SECRET)}
    for name, value in env.items():
        options += ["-e", name if name in secrets else f"{name}={value}"]
    options += [placeholders.expand_home(word, login.home) for word in docker.args]
    # Images disagree on what their entrypoint expects, so it is set unless the user asks for the image's.
    has_program = seat.workload.command or docker.entrypoint or placed.engine.default_program
    if has_program and docker.entrypoint != KEEP_ENTRYPOINT:
        options, argv = [*options, "--entrypoint", argv[0]], argv[1:]
    return DockerRun(["docker", "run", *options, image, *argv], secrets)


def _mount_options(seat: Seat, login: Login, model: Artifact) -> list[str]:
    settings = seat.workload
    options = []
    for mount in mounts(settings, login):
        options += ["-v", ":".join(filter(None, mount))]
    by_user = is_path(settings.model or "") and mounted_from(
        on_node(settings.model or "", settings, login), settings, login
    )
    # Read-only, so that a container's root never comes to own the user's weights.
    folders = [
        *(() if by_user else model.folders),
        *([posixpath.dirname(seat.key_path)] if seat.key_path else []),
    ]
    for folder in folders:
        if not mounted_from(folder, settings, login):
            options += _read_only(folder)
    return options


def _read_only(folder: str, target: str | None = None) -> list[str]:
    line = io.StringIO()
    csv.writer(line).writerow(["type=bind", f"source={folder}", f"target={target or folder}", "readonly"])
    return ["--mount", line.getvalue().removesuffix("\r\n")]
