"""The daemon's process, with no nodes."""

import shutil
import signal
import stat
import subprocess

import pytest

from sparkctl.home import Home
from sparkctl.node.files import locked
from sparkctl.store.store import Store
from tests.support.command import plain_environment, run_in_process
from tests.support.owner import SPARKCTL
from tests.support.waiting import DEADLINE, wait_until


def test_a_daemon_whose_supervision_fails_says_why_and_ends(tmp_path):
    home = Home.find(str(tmp_path))
    argv = [*SPARKCTL, "--home", tmp_path, "daemon", "run"]
    with subprocess.Popen(argv, stderr=subprocess.PIPE, text=True, env=plain_environment()) as daemon:
        try:
            wait_until(home.socket.exists, "the daemon to listen")
            Store(home.database).put("displaced", ["what no version has ever stored"])
            # The daemon reads its database again after it has written to it, as it does for a new cluster.yaml.
            (tmp_path / "ssh_config").write_text("ProxyCommand false\n")
            home.cluster_file.write_text("{nodes: [nowhere], ssh_config: ./ssh_config}")
            said = daemon.communicate(timeout=DEADLINE)[1]
        finally:
            daemon.kill()

    assert daemon.returncode == 1 and "Traceback" in said and "the workloads run on" in said
    assert not home.socket.exists()
    next_one = run_in_process(tmp_path, "status", exit=1).stderr
    assert f'cannot open {home.database}: the setting "displaced" cannot be read; it is damaged' in next_one


def test_a_daemon_whose_state_folder_is_replaced_ends_and_leaves_the_next_one_alone(tmp_path):
    home, argv = Home.find(str(tmp_path)), [*SPARKCTL, "--home", tmp_path, "daemon", "run"]
    with subprocess.Popen(argv, stderr=subprocess.PIPE, text=True, env=plain_environment()) as daemon:
        try:
            wait_until(home.socket.exists, "the daemon to listen")
            daemon.send_signal(signal.SIGSTOP)
            shutil.rmtree(home.state)
            home.make_state()
            home.socket.unlink(missing_ok=True)
            home.socket.touch()
            with locked(home.lock):
                daemon.send_signal(signal.SIGCONT)
                assert "was removed or replaced" in daemon.communicate(timeout=DEADLINE)[1]
        finally:
            daemon.kill()
    assert daemon.returncode == 0 and home.socket.exists()


def test_state_files_that_came_back_read_only_from_a_backup_are_made_writable(tmp_path):
    home = Home.find(str(tmp_path))
    home.make_state()
    files = [home.database, home.state / "state.db-wal", home.lock, home.daemon_log]
    for file in files:
        file.touch(0o400)
    home.state.chmod(0)
    home.make_state()
    assert [stat.S_IMODE(file.stat().st_mode) for file in (home.state, *files)] == [0o700, *[0o600] * 4]


@pytest.mark.parametrize("name", ["daemon.log", "daemon.lock", "state.db"])
def test_a_state_file_that_cannot_be_written_is_named_with_a_remedy(tmp_path, name):
    (tmp_path / "cluster.yaml").write_text("nodes: [127.0.0.1]\n")
    (tmp_path / "state" / name).mkdir(parents=True)
    said = run_in_process(tmp_path, "status", exit=1).stderr
    assert f"cannot write to {tmp_path}/state/{name}: it is a folder; move it away" in said
