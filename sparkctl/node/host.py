"""The node's own files and tools."""

import os
import re
import subprocess
import threading
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

ROOT_VARIABLE = "SPARKCTL_HOST_ROOT"
# A shell without a login often lacks these.
EXTRA_PATH = ("~/.local/bin", "/usr/local/bin", "/usr/bin", "/bin", "/usr/local/sbin", "/usr/sbin", "/sbin")


class NodeError(Exception):
    """A request failed for a reason that the owner can read."""


class Output(NamedTuple):
    code: int | None
    """None when the tool did not finish in time."""
    out: str
    err: str

    @property
    def complaint(self) -> str:
        return " ".join((self.err.strip() or self.out.strip() or f"exit code {self.code}").split())[:400]


def host_path(path: str) -> Path:
    """`/proc`, `/sys` and the like, under the root that `SPARKCTL_HOST_ROOT` names."""
    return Path(os.environ.get(ROOT_VARIABLE) or "/", path.lstrip("/"))


def read(path: Path | str) -> str | None:
    try:
        with open(path, errors="replace") as file:
            return file.read().strip()
    except OSError:
        return None


def setting(name: str, files: Iterable[Path]) -> str | None:
    """The last `NAME=value` in these files."""
    text = "\n".join(read(file) or "" for file in files)
    values = re.findall(rf"^[ \t]*{name}[ \t]*=([^#\n]*)", text, re.MULTILINE)
    return values[-1].strip().strip("\"'") if values else None


def boot_id() -> str | None:
    return read(host_path("/proc/sys/kernel/random/boot_id"))


def state_dir() -> Path:
    return Path.home() / ".local/state/sparkctl-node"


def search_path() -> str:
    folders = [*os.environ.get("PATH", "").split(":"), *map(os.path.expanduser, EXTRA_PATH)]
    return ":".join(dict.fromkeys(folder for folder in folders if os.path.isabs(folder)))


def environment(more: Mapping[str, str] | None = None) -> dict[str, str]:
    return {**os.environ, "PATH": search_path(), "LC_ALL": "C", **(more or {})}


def run(
    argv: Sequence[str], *, timeout: float, text_in: str = "", env: Mapping[str, str] | None = None
) -> Output:
    pipe = subprocess.PIPE
    try:
        process = subprocess.Popen(
            argv, stdin=pipe, stdout=pipe, stderr=pipe, env=environment(env), start_new_session=True
        )
    except FileNotFoundError:
        return Output(127, "", f"{argv[0]} is not installed")
    except OSError as error:
        return Output(126, "", f"cannot run {argv[0]}: {error.strerror}")
    try:
        out, err = process.communicate(text_in.encode(), timeout)
    except subprocess.TimeoutExpired:
        abandon(argv[0], process)
        return Output(None, "", f"{argv[0]} did not answer within {timeout:g}s")
    return Output(process.returncode, out.decode(errors="replace"), err.decode(errors="replace"))


def remove_in(image: str, options: Sequence[str], paths: Sequence[str], timeout: float) -> None:
    """Remove what belongs to a container's user, in a short container of the same image."""
    short = ["--rm", "--pull", "never", "--network", "none", "--entrypoint", "rm"]
    run(["docker", "run", *short, *options, image, "-rf", "--", *paths], timeout=timeout)


_abandoned: dict[str, subprocess.Popen[bytes]] = {}


def still_stuck(tool: str) -> bool:
    """Whether an earlier call of this tool outlived its SIGKILL, as one inside a wedged driver does."""
    return tool in _abandoned and _abandoned[tool].returncode is None


def abandon(tool: str, process: subprocess.Popen[bytes]) -> None:
    _abandoned[tool] = process
    try:
        os.killpg(process.pid, 9)
    except OSError:
        pass  # sudo's children are root's
    finally:
        threading.Thread(target=process.wait, daemon=True).start()
