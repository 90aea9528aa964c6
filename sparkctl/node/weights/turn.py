"""Keeps one agent at work for each sync.

An agent may outlive its connection: it finishes a download, and after a laptop's sleep it may not even have seen
the connection end. Its successor writes its own name into the sync's file, and the old agent leaves when it sees that.
"""

import contextlib
import os
import re
import threading
import time
from pathlib import Path

from sparkctl.node import files, host
from sparkctl.node.waiting import wait_until
from sparkctl.wire.weights import BeginSync, EndSync

LOOK_EVERY = 0.25
LEAVES_WITHIN = 10.0
_NAME = os.urandom(8).hex()
_begun = threading.Event()


def _file(sync: str) -> Path:
    if not re.fullmatch(r"[\w-]+", sync):
        raise host.NodeError(f"{sync!r} is no name for a sync")
    return host.state_dir() / "syncs" / sync


def begin(request: BeginSync) -> bool:
    if _begun.is_set():
        return False
    file = _file(request.sync)
    # On a full disk this fails. A node that only sends can still do its work, and the others are refused later.
    with contextlib.suppress(OSError):
        file.parent.mkdir(exist_ok=True)
        files.write_atomically(file, _NAME.encode(), sync=False)
        # The lock is held until this process ends, so having it means that the last agent has let go of its files.
        lock = file.with_suffix(".lock")
        if not wait_until(lambda: files.lock(lock, wait=False) is not None, LEAVES_WITHIN):
            raise host.NodeError("the last agent of this sync does not end; a disk or a mount may hang")
        threading.Thread(target=_leave_when_replaced, args=(file,), daemon=True).start()
    # If memory does run out, the kernel should end the sync, which can go on later, and not the model.
    with contextlib.suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")
    _begun.set()
    return True


def _leave_when_replaced(file: Path) -> None:
    while host.read(file) == _NAME:
        time.sleep(LOOK_EVERY)
    os._exit(0)


def end(request: EndSync) -> bool:
    file = _file(request.sync)
    file.unlink(missing_ok=True)
    has_left = wait_until(lambda: not files.is_locked(file.with_suffix(".lock")), LEAVES_WITHIN)
    file.with_suffix(".lock").unlink(missing_ok=True)
    return bool(has_left)
