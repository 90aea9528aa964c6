import json
import os
import subprocess
import sys

import pytest
from click.testing import CliRunner

from sparkctl.cli.commands.sim import sim as sim_command
from sparkctl.sim.cluster import SimCluster
from sparkctl.sim.standins.marks import is_alive
from tests.sim.driving import ssh
from tests.support.waiting import wait_until

DETACH = "env -i setsid sleep 600 </dev/null >/dev/null 2>&1 & echo $!"


def test_ssh_carries_bytes_both_ways_and_the_exit_status(pair):
    data = os.urandom(3_000_000)
    done = ssh(pair, "spark-b", "cat; echo $SSH_CONNECTION $HOME >&2; exit 7", data)
    assert (done.returncode, done.stdout) == (7, data)
    assert done.stderr.decode().split()[2::2] == [pair["spark-b"].address, str(pair["spark-b"].home)]
    assert pair["spark-b"].record("login")


def test_reboot_ends_only_that_sparks_processes_and_stop_ends_the_rest(start_sim):
    sim = start_sim()
    first, second = (int(ssh(sim, spark.name, DETACH).stdout) for spark in sim.sparks)
    boot_id = sim["spark-a"].root / "proc/sys/kernel/random/boot_id"
    before = boot_id.read_text()
    sim["spark-a"].inject("reboot")
    assert (is_alive(first), is_alive(second)) == (False, True)
    assert boot_id.read_text() != before
    assert ssh(sim, "spark-a", "true").returncode == 0
    sim.stop()
    assert not is_alive(second)
    assert (sim.folder / "server.log").read_text() == ""


@pytest.mark.parametrize(("fault", "message"), [("unplug", b"refused"), ("freeze", b"timed out")])
def test_a_lost_spark_comes_back_when_fixed(pair, fault, message):
    pair["spark-a"].inject(fault)
    assert message in ssh(pair, "spark-a", "true", patience=1).stderr
    pair["spark-a"].fix(fault)
    assert ssh(pair, "spark-a", "true").returncode == 0


def test_it_stops_when_its_owner_is_gone(tmp_path):
    with (
        subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as owner,
        SimCluster.start(tmp_path, 1, owner_pid=owner.pid) as sim,
    ):
        detached = int(ssh(sim, "spark-a", DETACH).stdout)
        owner.kill()
        wait_until(lambda: not sim.is_running())
        assert not is_alive(detached)


def test_a_folder_that_it_did_not_make_is_left_alone(tmp_path):
    (tmp_path / "notes").write_text("mine")
    with pytest.raises(ValueError, match="did not make it"):
        SimCluster.start(tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["notes"]


def test_the_commands(tmp_path):
    def sparkctl_sim(*words):
        return CliRunner().invoke(sim_command, [*words, "--dir", str(tmp_path)])

    try:
        assert "export SPARKCTL_HOME=" in sparkctl_sim("start").stdout
        assert "already running" in sparkctl_sim("start").stderr
        assert sparkctl_sim("break", "stuck-clock", "spark-b", "mhz=611").exit_code == 0
        nodes = json.loads(sparkctl_sim("status", "--json").stdout)["nodes"]
        assert [node["faults"] for node in nodes] == [{}, {"stuck-clock": {"mhz": 611, "drain": 60}}]
        for words, hint in [
            (("break", "gdi", "spark-a"), "'gid'"),
            (("break", "gid", "spark_b"), "'spark-b'"),
            (("break", "gid", "spark-b", "indx=4"), "'index'"),
            (("break", "gid", "spark-b", "index=x"), "whole number"),
            (("start", "--topology", "mesh"), "3 nodes"),
        ]:
            refused = sparkctl_sim(*words)
            assert (refused.exit_code, hint in refused.stderr) == (2, True), refused.stderr
        assert sparkctl_sim("fix").stdout == "spark-b: fixed stuck-clock\n"
    finally:
        assert sparkctl_sim("stop").exit_code == 0
    assert sparkctl_sim("status").exit_code == 1
