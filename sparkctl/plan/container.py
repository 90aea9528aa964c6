"""The `docker run` that makes an engine a container's main process."""

import csv
import dataclasses
import io
import posixpath
import re
from collections.abc import Mapping
from typing import NamedTuple

from sparkctl.config import placeholders
from sparkctl.config.workload import Workload
from sparkctl.engines.base import RankSetting
from sparkctl.engines.flags import find
from sparkctl.engines.names import flare
from sparkctl.plan.needs import KEEP_ENTRYPOINT, is_path, mounted_from, mounts, on_node
from sparkctl.plan.release import PlacedWorkload
from sparkctl.wire import SECRET
from sparkctl.wire.artifacts import Artifact
from sparkctl.wire.facts import Login
from sparkctl.wire.ranks import FORMAT, Labels, input_path, rank_id

# No restart policy, because a rank that restarts alone cannot rejoin; no --rm, which would take the log.
ALWAYS = ("-d", "--init", "--restart", "no", "--pull", "never", "--network", "host")
BOUNDED_LOG = ("--log-driver", "json-file", "--log-opt", "max-size=64m", "--log-opt", "max-file=2")
LIMITS = (
    *("--ulimit", "memlock=-1:-1", "--ulimit", "stack=67108864", "--cap-add", "IPC_LOCK"),
    # Docker 29 allows 1,024 open files. This is what DGX OS gives a login.
    *("--ulimit", "nofile=500000:500000"),
    # The kernel does not count the GPU's memory, so it would kill the guard before the engine.
    *("--oom-score-adj", "1000"),
)
# It turns on the image's own libcuda where the driver is older, and then runs its arguments.
NVIDIA_ENTRYPOINT = ("/opt/nvidia/nvidia_entrypoint.sh",)
FLARE_FOLDERS = (".config/flare", ".cache/flare")


class DockerRun(NamedTuple):
    argv: list[str]
    env: dict[str, str]
    """For the `docker` command itself: the secrets, which would show in argv."""


class Contents(NamedTuple):
    image: Artifact
    model: Artifact
    also_at: Mapping[str, str]
    """Second places in the container for the model's folders."""
    cache: str | None


class Account(NamedTuple):
    """The node's login, for a container that is to share its folders."""

    user: str
    passwd: str
    """The file on the node that holds `entries`."""
    entries: str
    folders: tuple[str, ...]


def name_of(labels: Labels) -> str:
    return f"sparkctl-{rank_id(labels)}"


def account_for(placed: PlacedWorkload, rank: int, login: Login) -> Account | None:
    """Flare keeps its trusted keys and its share of a core in the home that /etc/passwd gives its user.

    It is left as it is where the owner has chosen another user, or other places for those.
    """
    settings, user = placed.of_rank(rank), f"{login.uid}:{login.gid}"
    if placed.engine.name != "flare" or not settings.build.image or login.uid is None:
        return None
    targets = (target for _, target, _ in mounts(settings, login))
    if (
        (settings.docker.user or find(settings.docker.args, "--user", "-u") or user)
        not in (user, str(login.uid))
        or find(settings.args, *flare.TRUST_STORE.names, *flare.CORE_CACHE.names) is not None
        or any(
            re.search(r"/\.(config|cache)(/flare\b|/?$)|^/etc/passwd$|^/root/?$", target)
            for target in targets
        )
    ):
        return None
    entries = f"{login.user}:x:{user}::{login.home}:/bin/sh\n"
    folders = tuple(posixpath.join(login.home, folder) for folder in FLARE_FOLDERS)
    return Account(user, f"{login.state_dir}/container-passwd", entries, folders)


def access_options(placed: PlacedWorkload, rank: int, login: Login, model: Artifact) -> list[str]:
    """What the rank may reach: the GPU, the rails, its user's rights and its files. None of it is made first."""
    settings, account = placed.of_rank(rank), account_for(placed, rank, login)
    options = ["--gpus", "all", *placed.engine.docker_options]
    # At a user's last logout, logind deletes what that user has in the host's shared memory.
    user = account.user if account else settings.docker.user
    options += ["--user", user, "--shm-size", "32g"] if user else ["--ipc", "host"]
    for mount in mounts(settings, login):
        options += ["-v", ":".join(filter(None, mount))]
    # Read-only, so that a container's root never comes to own the user's weights.
    for target, folder in _model_mounts(settings, login, model).items():
        options += _mount(folder, target)
    return [*options, *(placeholders.expand_home(word, login.home) for word in settings.docker.args)]


def docker_run(
    placed: PlacedWorkload,
    member: RankSetting,
    labels: Labels,
    login: Login,
    contents: Contents,
    argv: list[str],
    env: dict[str, str],
) -> DockerRun:
    settings, account = member.workload, account_for(placed, labels.rank, login)
    options = [*ALWAYS, "--name", name_of(labels), *LIMITS, *BOUNDED_LOG]
    for name, value in {**dataclasses.asdict(labels), "format": FORMAT}.items():
        options += [] if value is None else ["--label", f"sparkctl.{name}={value}"]
    if member.size > 1 and member.link.rails:
        options += ["--device", "/dev/infiniband"]
    if member.key_path and not mounted_from(posixpath.dirname(member.key_path), settings, login):
        options += _mount(posixpath.dirname(member.key_path))
    if labels.item is not None:
        options += _mount(posixpath.dirname(input_path(login.state_dir, rank_id(labels))))
    for folder in filter(None, [contents.cache, *(account.folders if account else ())]):
        options += _mount(folder, writable=True)
    for volume in placed.engine.volumes(settings):
        options += ["-v", volume]
    if account:
        options += [*_mount(account.passwd, "/etc/passwd"), "-e", f"HOME={login.home}"]
    if settings.cwd:
        options += ["-w", placeholders.expand_home(settings.cwd, login.home)]
    secrets = {name: value for name, value in env.items() if value.startswith(SECRET)}
    for name, value in env.items():
        options += ["-e", name if name in secrets else f"{name}={value}"]
    for target, folder in contents.also_at.items():
        options += _mount(folder, target)
    # Flare locks a core in its own cache, so that one must not be mounted again read-only.
    shared = tuple(f"{folder}/" for folder in (account.folders if account else ()))
    elsewhere = tuple(folder for folder in contents.model.folders if not f"{folder}/".startswith(shared))
    # These end with the owner's own options, which so have the last word.
    options += access_options(
        placed, labels.rank, login, dataclasses.replace(contents.model, folders=elsewhere)
    )
    # Images disagree on what their entrypoint expects, so it is set unless the user asks for the image's.
    has_program = settings.command or settings.docker.entrypoint or placed.engine.default_program
    if (
        has_program
        and settings.docker.entrypoint != KEEP_ENTRYPOINT
        and contents.image.entrypoint != NVIDIA_ENTRYPOINT
    ):
        options, argv = [*options, "--entrypoint", argv[0]], argv[1:]
    return DockerRun(["docker", "run", *options, contents.image.location or "", *argv], secrets)


def _model_mounts(settings: Workload, login: Login, model: Artifact) -> dict[str, str]:
    """Each place in the container, with its folder on the node. The owner's own mounts come first."""
    by_owner = is_path(settings.model or "") and mounted_from(
        on_node(settings.model or "", settings, login), settings, login
    )
    if by_owner:
        second = model.second or Artifact()
        wanted = {folder: folder for folder in second.folders} | second.also_at
    else:
        wanted = {folder: folder for folder in model.folders} | model.also_at
    return {target: folder for target, folder in wanted.items() if not mounted_from(target, settings, login)}


def _mount(source: str, target: str | None = None, *, writable: bool = False) -> list[str]:
    line = io.StringIO()
    fields = ["type=bind", f"source={source}", f"target={target or source}"]
    csv.writer(line).writerow(fields if writable else [*fields, "readonly"])
    return ["--mount", line.getvalue().removesuffix("\r\n")]
