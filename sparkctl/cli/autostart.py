"""Starts a daemon when none answers, and replaces one of an older version."""

import os
import signal
import subprocess

from packaging.version import Version

import sparkctl
from sparkctl.cli.connection import ask_if_running, client_for
from sparkctl.cli.output.terminal import say
from sparkctl.daemon.service import Service
from sparkctl.documents import Document
from sparkctl.errors import Refused, SparkctlError
from sparkctl.home import MAX_DAEMON_LOG_BYTES, Home
from sparkctl.node.files import is_locked
from sparkctl.node.waiting import wait_until

START_TIMEOUT = 30.0


def start_daemon(home: Home) -> None:
    if not home.cluster_file.exists() and not home.database.exists():
        raise home.no_cluster()
    home.make_state()
    if service := Service.installed(home):
        try:
            service.start()
        except SparkctlError as error:  # a broken service must not keep anyone from `down`
            say(f"warning: {error}; starting a daemon outside it", err=True)
    if not client_for(home).transport.is_listening():
        _spawn_daemon(home)


def stop_daemon(home: Home) -> Document | None:
    stopped = ask_if_running(home, "stop")
    if stopped and not wait_until(lambda: not is_locked(home.lock), START_TIMEOUT):
        raise SparkctlError(f"the daemon (pid {stopped['pid']}) did not stop within {START_TIMEOUT:g}s")
    return stopped


def _spawn_daemon(home: Home) -> None:
    is_listening = client_for(home).transport.is_listening
    too_long = home.daemon_log.exists() and home.daemon_log.stat().st_size > MAX_DAEMON_LOG_BYTES
    with home.daemon_log.open("wb" if too_long else "ab") as log:
        before = log.tell()
        daemon = subprocess.Popen(
            home.daemon_command,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            cwd="/",
            start_new_session=True,
        )

    def has_ended() -> bool:  # ours may lose the lock to another command's daemon, which will do as well
        return daemon.poll() is not None and not is_locked(home.lock)

    wait_until(lambda: is_listening() or has_ended(), START_TIMEOUT, slowest=0.01)
    if is_listening():
        return
    said = home.daemon_log.read_bytes()[before:].decode(errors="replace").strip().removeprefix("error: ")
    if not said and daemon.returncode is None:
        said = f"no answer within {START_TIMEOUT:g}s"
    elif not said:
        said = f"it ended with code {daemon.returncode} and wrote nothing to {home.daemon_log}; is the disk full?"
    raise SparkctlError(f"cannot start the daemon: {said}")


def end_older_daemon(home: Home) -> None:
    about, ours = ask_if_running(home, "about"), sparkctl.__version__
    if about is None or (theirs := about["version"]) == ours:  # another command has ended it meanwhile
        return
    if Version(theirs) > Version(ours):
        raise Refused(
            f"the daemon is sparkctl {theirs}, and this command is the older {ours}; upgrade the command"
        )
    if about["busy"]:
        raise Refused(
            f"an older daemon ({theirs}) is in the middle of an operation; run this again when that has ended"
        )
    service = Service.installed(home)
    if service and service.main_pid() == about["pid"]:
        os.kill(about["pid"], signal.SIGHUP)  # systemd then starts it again, which we may have no right to do
        wait_until(lambda: service.main_pid() != about["pid"], START_TIMEOUT)
    else:
        stop_daemon(home)
