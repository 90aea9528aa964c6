"""What can be shown of SSH without a real sshd. The rest is in the lab."""

import os
import zipfile

from sparkctl.config.files import load_cluster
from sparkctl.home import Home
from sparkctl.remote.ssh import Access
from sparkctl.setup.session import AttendedSession
from tests.support.waiting import wait_until


def visit_to(owner):
    cluster = load_cluster(home := Home.find(str(owner.home)))
    return AttendedSession(cluster.nodes, Access(home.daemon_key, cluster.ssh_config, None))


def failures(visit):
    """Logs in to every node, and returns the reason for each where that failed."""
    return visit.each(lambda client: client.login()).failures


def test_it_logs_in_where_openssh_is_not_installed(owner, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))

    with visit_to(owner) as visit:
        assert list(visit.fleet) == ["spark-a", "spark-b"] and failures(visit) == {}


def test_a_mistake_in_the_configuration_is_reported_and_its_repair_needs_no_restart(owner):
    config = owner.home / "ssh_config"
    sound = config.read_text()
    config.write_text(f"{sound}Hots spark-c\n")

    with visit_to(owner) as visit:
        assert ["Bad configuration option: hots" in why for why in failures(visit).values()] == [True, True]
        config.write_text(sound)
        assert failures(visit) == {}


def test_an_agent_that_was_cut_short_is_sent_again_and_a_full_disk_is_left_with_no_part_of_it(owner):
    with visit_to(owner) as visit:
        assert failures(visit) == {}
    agents = [next(spark.home.glob(".local/state/sparkctl-node/agent-*")) for spark in owner.sparks]
    whole = agents[0].stat().st_size
    for agent in agents:
        os.truncate(agent, whole - 100)
    owner["spark-b"].inject("full-disk")

    with visit_to(owner) as visit:
        [(node, reason)] = failures(visit).items()

    assert node == "spark-b" and "cannot write to" in reason
    assert zipfile.is_zipfile(agents[0])
    wait_until(lambda: list(agents[1].parent.glob("agent-*")) == [agents[1]], "no part of a new one")
