"""One controller's home: its commands, its daemon, and the faults that strike them."""

import contextlib
import json
import os
import resource
import signal
import subprocess
import threading
import time

from sparkctl.node.files import is_locked
from sparkctl.sim.standins import marks
from tests.campaign.judge import Look
from tests.support.owner import SPARKCTL

# Room for the lock's pid, and not for a page of the database.
FULL = 4096
COMMAND_DEADLINE = 90


class Running:
    """A command, and its progress so far."""

    def __init__(self, command, process):
        self.command, self.process, self.lines = command, process, []
        self._news = threading.Condition()
        self._done = False
        threading.Thread(target=self._read, daemon=True).start()

    def _read(self):
        for line in self.process.stderr:
            with self._news:
                self.lines.append(line.rstrip())
                self._news.notify_all()
        with self._news:
            self._done = True
            self._news.notify_all()

    def await_lines(self, count):
        with self._news:
            return self._news.wait_for(lambda: self._done or len(self.lines) >= count, COMMAND_DEADLINE)

    def finish(self):
        """The exit code, or None if it never ended."""
        if not self.await_lines(float("inf")):
            self.process.kill()
        with self.process:
            return self.process.wait() if self._done else None


class Controller:
    def __init__(self, owner):
        self.owner, self.state = owner, owner.home / "state"
        self.full = False
        self._starting = threading.Lock()
        self._commands = []

    def _spawn(self, *words):
        with self._starting:
            argv, pipe = [*SPARKCTL, "--home", self.owner.home, *map(str, words)], subprocess.PIPE
            process = subprocess.Popen(
                argv,
                stdin=subprocess.DEVNULL,
                stdout=pipe,
                stderr=pipe,
                text=True,
                env=self.owner.env,
                cwd=self.owner.home,
                start_new_session=True,  # Ctrl-C lets the round finish
            )
            self._commands = [process, *(one for one in self._commands if one.poll() is None)]
            if self.full:  # a daemon that it starts inherits this
                _limit(process.pid, FULL)
        return process

    def ask(self, *words):
        process = self._spawn(*words, "--json")
        try:
            return json.loads(process.communicate(timeout=COMMAND_DEADLINE)[0] or "{}")
        except subprocess.TimeoutExpired:
            process.kill()
            return {"error": f"unexpected: `{words[0]}` did not end within {COMMAND_DEADLINE} s"}

    def look(self):
        began = time.time()
        status = self.ask("status")
        return Look(began, time.time(), status)

    def start(self, command):
        verb, profile = command
        words = {
            "lease": ("up", profile, "--for", "300ms"),
            "take-over": ("up", profile, "--take-over"),
            "run": ("run", profile, "--", "gpu-job", "--gib", "8", "--seconds", "0.3"),
        }.get(verb) or tuple(filter(None, command))
        if verb == "rollback":
            releases = self.ask("releases").get("releases", ())
            number = next((one["id"] for one in releases if one["profile"] == profile), 2**40)
            words = (verb, number)
        # With every step printed, a fault can be timed to each of them.
        return Running(command, self._spawn(words[0], "--verbose", *words[1:]))

    def daemon(self):
        lock = self.state / "daemon.lock"
        text = lock.read_text().strip() if is_locked(lock) else ""
        return int(text) if text.isdecimal() else None

    def kill_daemon(self, patience):
        """Waits for one, since the next `status` starts it again as systemd would."""
        deadline = time.monotonic() + patience
        while not (pid := self.daemon()):
            if time.monotonic() >= deadline:
                return False
            time.sleep(0.01)
        marks.end_all(lambda other: other == pid)
        return True

    def fill_disk(self, full):
        with self._starting:
            self.full = full
            commands = [one.pid for one in self._commands if one.poll() is None]
            for pid in commands:
                _limit(pid, FULL if full else resource.RLIM_INFINITY)
            for pid in self._daemons():
                _limit(pid, FULL if full else resource.RLIM_INFINITY)

    def _daemons(self):
        """Also those that are still starting, and hold no lock yet."""
        ending = b"\0".join([os.fsencode(self.owner.home), b"daemon", b"run", b""])

        def is_ours(pid):
            with contextlib.suppress(OSError), open(f"/proc/{pid}/cmdline", "rb") as file:
                return file.read().endswith(ending)

        return marks.find(is_ours)

    def damage_database(self, how):
        database = self.state / "state.db"
        if not database.exists():
            return False
        if pid := self.daemon():
            marks.send([pid], signal.SIGSTOP)
        for name in ("state.db-wal", "state.db-shm", *(["state.db"] if how == "deleted" else [])):
            (self.state / name).unlink(missing_ok=True)
        if how == "overwritten":
            database.write_bytes(b"not a database " * 1000)
        elif how == "truncated":
            os.truncate(database, database.stat().st_size // 2)
        self.kill_daemon(patience=0)
        return True

    def log(self):
        path = self.state / "daemon.log"
        return path.read_text(errors="replace") if path.exists() else ""

    def leave(self):
        for process in self._commands:
            process.kill()
            process.wait()
        daemons = self._daemons()
        marks.end_all(lambda pid: pid in daemons)


def _limit(pid, size):
    with contextlib.suppress(ProcessLookupError):
        resource.prlimit(pid, resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))
