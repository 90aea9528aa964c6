"""All that `fabric apply` and `fabric undo` do as root on a node.

The files are changed by a service on the node, not by the SSH session. The same service puts the old ones back
when it is asked to, when the controller has not confirmed the change in time, or when the node has rebooted first.

This file is sent through sudo's input and imports only the standard library, so that root runs nothing that the
node's user could have altered.
"""

import contextlib
import fcntl
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

ROOT = Path(os.environ.get("SPARKCTL_HOST_ROOT") or "/")
TOOL_FOLDERS = ("usr/local/sbin", "usr/local/bin", "usr/sbin", "usr/bin", "sbin", "bin")
# Of two files with one name, netplan reads the one in the later folder.
NETPLAN_FOLDERS = ("lib/netplan", "etc/netplan", "run/netplan")
OWN_FILE = "/etc/netplan/60-sparkctl-fabric.yaml"
STORE = ROOT / "var/lib/sparkctl-fabric"
STATUS = "var/lib/sparkctl-fabric/status.json"
FORMAT = 1
PROGRAM = STORE / "watch.py"
UNIT = ROOT / "etc/systemd/system/sparkctl-fabric-revert.service"
UNIT_TEXT = """\
# Written by `sparkctl fabric`, and removed once the change is confirmed or taken back.
[Unit]
Description=Change the fabric's netplan, and take the change back unless it is confirmed
After=network.target NetworkManager.service systemd-networkd.service

[Service]
ExecStart="{python}" -I -S "{program}"
Restart=on-failure
RestartSec=5

[Install]
WantedBy=multi-user.target
"""
TOOL_DEADLINE = 60
REVERT_TRIES = 3

Json = dict[str, Any]
Texts = dict[str, str | None]
"""Files by their paths. None stands for no file."""


class Problem(Exception):
    pass


def read_files() -> Texts:
    """Return the files that netplan reads, with None for one that this user may not read."""
    by_name = {file.name: file for one in NETPLAN_FOLDERS for file in sorted((ROOT / one).glob("*.yaml"))}
    texts: Texts = {}
    for file in by_name.values():
        try:
            texts[f"/{file.relative_to(ROOT)}"] = _text(file)
        except OSError:
            texts[f"/{file.relative_to(ROOT)}"] = None
    return texts


def validate(after: Texts) -> str | None:
    """Have netplan read a copy of its files as they would be. Return its complaint, if any."""

    def work() -> None:
        for folder in (UNIT.parent, ROOT / "etc/netplan", STORE.parent):
            if not os.access(folder, os.W_OK):
                raise Problem(f"{folder} is missing or read-only")
        with tempfile.TemporaryDirectory() as copy:
            for path, text in (read_files() | after).items():
                if text is not None:
                    _write(Path(copy + path), text, 0o600)
            try:
                _run("netplan", "generate", "--root-dir", copy)
            except Problem as problem:
                raise Problem(str(problem).replace(f" --root-dir {copy}", "").replace(copy, "")) from None

    return _problem_in(work)


def begin(change: Json, seen: Texts, seconds: float, program: str) -> str | None:
    """Save the old files and start the service. `seen` is what the change was planned from."""

    def work() -> None:
        with _locked() as status:
            if status["pending"]:
                raise Problem("another change is still waiting to be confirmed or taken back")
            if read_files() != seen:
                raise Problem("its netplan files have changed since they were read")
            before = {path: _saved(_file(path)) for path in change["after"]}
            _write(_record(change["number"]), json.dumps(change | {"before": before}), 0o600)
            _arm(status, change["number"], "armed", time.monotonic() + seconds, program)

    return _problem_in(work)


def confirm(number: int) -> str | None:
    def work() -> None:
        with _locked() as status:
            pending = status["pending"] or {}
            if (pending.get("number"), pending.get("stage")) != (number, "applied") or _is_due(pending):
                raise Problem("the time for the change had run out")
            change = json.loads(_record(number).read_text())
            summary = {"number": number, "entries": change["entries"], "files": list(change["after"])}
            _save(status, pending=None, kept=[*status["kept"], summary])
            _disarm()

    return _problem_in(work)


def check_undo(number: int) -> str | None:
    """Refuse to overwrite a file that somebody has edited since, or to leave files that netplan rejects."""

    def work() -> None:
        change = json.loads(_record(number).read_text())
        for path, now in _edited_since(change).items():
            if path != OWN_FILE:
                # Moving this file aside would be no cure: it may configure the management port too.
                raise Problem(
                    f"{path} has been {'removed' if now is None else 'edited'} since, and its old text could "
                    f"cut the node off; take that change back and try again, or copy what you need "
                    f"from `sudo cat {_record(number)}` there"
                )
            if now is not None:
                raise Problem(
                    f"{path} has been edited since, and that edit would be lost; "
                    f"keep it with `sudo mv {path} {path}.edited` there, and try again"
                )
        # With files that netplan rejects, a node has no network at all after its next boot.
        if complaint := validate(_texts_before(change)):
            raise Problem(f"with the old files back, {complaint}")

    return _problem_in(work)


def take_back(number: int, program: str) -> str | None:
    """Have the service put back the files from before this change, whether it was confirmed or not."""

    def work() -> None:
        with _locked() as status:
            if any(one and one["number"] == number for one in (status["pending"], *status["kept"][-1:])):
                _arm(status, number, "reverting", 0, program)

    return _problem_in(work)


def watch() -> None:
    """The service. It may be started again at any point, by systemd or by a boot."""
    os.umask(0o022)
    with _locked() as status:
        if (pending := status["pending"]) and pending["stage"] == "armed" and not _is_due(pending):
            _save(status, pending=pending | {"stage": "applying"})
            error = _problem_in(lambda: _apply(json.loads(_record(pending["number"]).read_text())))
            _save(status, pending=pending | {"stage": "reverting" if error else "applied"}, error=error)
    while True:
        with _locked() as status:
            if (pending := status["pending"]) and (pending["stage"] != "applied" or _is_due(pending)):
                _revert(status, pending["number"])
            if not status["pending"]:
                _disarm()
                return
        time.sleep(0.2)


def _is_due(pending: Json) -> bool:
    return bool(pending["boot"] != _boot_id() or time.monotonic() > pending["deadline"])


def _boot_id() -> str:
    return (ROOT / "proc/sys/kernel/random/boot_id").read_text().strip()


def _arm(status: Json, number: int, stage: str, deadline: float, program: str) -> None:
    _write(PROGRAM, f"{program}\nwatch()\n", 0o600)
    _write(UNIT, UNIT_TEXT.format(python=sys.executable, program=PROGRAM), 0o644)
    _run("systemctl", "enable", "--no-reload", UNIT.name)
    # The link that starts it at boot must outlast a power cut, as the new files will.
    _sync_folder(UNIT.parent / "multi-user.target.wants")
    files = list(json.loads(_record(number).read_text())["after"])
    pending = {"number": number, "files": files, "stage": stage, "boot": _boot_id(), "deadline": deadline}
    _save(status, pending=pending, error=None, revert_error=None)
    _run("systemctl", "restart", UNIT.name)


def _disarm() -> None:
    if UNIT.exists():
        _run("systemctl", "disable", "--no-reload", UNIT.name)
    UNIT.unlink(missing_ok=True)
    PROGRAM.unlink(missing_ok=True)


def _apply(change: Json) -> None:
    for path, text in change["after"].items():
        if text is None:
            _file(path).unlink(missing_ok=True)
        else:
            _restore(_file(path), (change["before"][path] or {"mode": 0o600}) | {"text": text, "link": None})
    _sync_folder(ROOT / "etc/netplan")
    _run("netplan", "apply")


def _texts_before(change: Json) -> Texts:
    return {path: saved and saved["text"] for path, saved in change["before"].items()}


def _edited_since(change: Json) -> Texts:
    """Return the change's files that are neither as it found them nor as it left them."""
    now = {path: _text(_file(path)) if _file(path).exists() else None for path in change["after"]}
    before = _texts_before(change)
    return {path: text for path, text in now.items() if text not in (before[path], change["after"][path])}


def _revert(status: Json, number: int) -> None:
    change = json.loads(_record(number).read_text())
    for path, text in _edited_since(change).items():
        if text is not None:
            with contextlib.suppress(OSError):  # a full disk must not hold the revert up
                _write(_file(f"{path}.edited-{number}"), text, 0o600)
    for path, saved in change["before"].items():
        _restore(_file(path), saved)
    _sync_folder(ROOT / "etc/netplan")
    for _ in range(REVERT_TRIES):
        if not (error := _problem_in(lambda: _run("netplan", "apply"))):
            break
        time.sleep(1)
    # An interface that no file defines any more keeps what it has, and one set up by hand has lost that.
    for name, was in change["links"].items():
        commands: list[tuple[str, ...]] = [("link", "set", "dev", name, "mtu", str(was["mtu"]))]
        commands += [("addr", "del", address, "dev", name) for address in was["added"]]
        commands += [("addr", "replace", address, "dev", name) for address in was["by_hand"]]
        for command in commands:
            with contextlib.suppress(Problem):
                _run("ip", *command)
    kept = [one for one in status["kept"] if one["number"] != number]
    _save(status, pending=None, kept=kept, error=status["error"] or error, revert_error=error)
    _record(number).unlink()


def _file(path: str) -> Path:
    return ROOT / path.lstrip("/")


def _record(number: int) -> Path:
    return STORE / f"change-{number}.json"


def _text(file: Path) -> str:
    return file.read_bytes().decode(errors="surrogateescape")


def _saved(file: Path) -> Json | None:
    if not file.exists():
        return None
    info, link = file.stat(), os.readlink(file) if file.is_symlink() else None
    owner = [info.st_uid, info.st_gid]
    return {"text": _text(file), "mode": info.st_mode & 0o7777, "owner": owner, "link": link}


def _restore(file: Path, saved: Json | None) -> None:
    if saved is None or saved["link"]:
        file.unlink(missing_ok=True)
        if saved:
            file.symlink_to(saved["link"])
    else:
        _write(file, saved["text"], saved["mode"])
        os.chown(file, *saved.get("owner", (-1, -1)))


@contextlib.contextmanager
def _locked() -> Iterator[Json]:
    STORE.mkdir(exist_ok=True)
    # Only root may open the lock, or any user could hold a revert up.
    with open(STORE / "lock", "a", opener=lambda path, flags: os.open(path, flags, 0o600)) as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        status: Json = {"format": FORMAT, "pending": None, "kept": [], "error": None}
        yield status | (json.loads((ROOT / STATUS).read_text()) if (ROOT / STATUS).exists() else {})


def _save(status: Json, **changes: object) -> None:
    status.update(changes)
    _write(ROOT / STATUS, json.dumps(status), 0o644)


def _write(file: Path, text: str, mode: int) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    aside = file.with_name(f".{file.name}.new")
    with open(aside, "wb", opener=lambda path, flags: os.open(path, flags, 0o600)) as draft:
        os.fchmod(draft.fileno(), mode)
        draft.write(text.encode(errors="surrogateescape"))
        draft.flush()
        os.fsync(draft.fileno())
    aside.replace(file)
    _sync_folder(file.parent)


def _sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    os.fsync(descriptor)
    os.close(descriptor)


def _run(tool: str, *arguments: str) -> None:
    command = " ".join([tool, *arguments])
    if (program := shutil.which(tool, path=":".join(str(ROOT / one) for one in TOOL_FOLDERS))) is None:
        raise Problem(f"{tool} is not installed")
    try:
        done = subprocess.run([program, *arguments], input=b"", capture_output=True, timeout=TOOL_DEADLINE)
    except subprocess.TimeoutExpired:
        raise Problem(f"`{command}` did not finish within {TOOL_DEADLINE}s") from None
    if done.returncode:
        said = " ".join((done.stderr or done.stdout).decode(errors="replace").split())
        raise Problem(f"`{command}` says: {said[-600:]}")


def _problem_in(work: Callable[[], None]) -> str | None:
    os.umask(0o022)
    try:
        work()
    except (Problem, OSError) as error:
        return str(error)
    return None
