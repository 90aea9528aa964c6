"""What can be shown of SSH without a real sshd. The rest is in the lab."""

import os
import zipfile

from tests.support.waiting import wait_until


def node_states(owner):
    return [node["state"] for node in owner.status()["nodes"]]


def test_it_logs_in_where_openssh_is_not_installed(owner, tmp_path):
    owner.env["PATH"] = str(tmp_path)

    assert node_states(owner) == ["up", "up"]


def test_a_mistake_in_the_configuration_is_reported_and_its_repair_needs_no_restart(owner):
    config = owner.home / "ssh_config"
    sound = config.read_text()
    config.write_text(f"{sound}Hots spark-c\n")

    assert all("Bad configuration option: hots" in node["reason"] for node in owner.status()["nodes"])

    config.write_text(sound)
    wait_until(lambda: node_states(owner) == ["up", "up"], "both nodes")


def test_an_agent_that_was_cut_short_is_sent_again_and_a_full_disk_is_left_with_no_part_of_it(owner):
    owner.status()
    owner.run("daemon", "stop")
    agents = [next(spark.home.glob(".local/state/sparkctl-node/agent-*")) for spark in owner.sparks]
    whole = agents[0].stat().st_size
    for agent in agents:
        os.truncate(agent, whole - 100)
    owner["spark-b"].inject("full-disk")

    sound, full = owner.status()["nodes"]

    assert sound["state"] == "up" and zipfile.is_zipfile(agents[0])
    assert "cannot write to" in full["reason"]
    wait_until(lambda: list(agents[1].parent.glob("agent-*")) == [agents[1]], "no part of a new one")
