"""What can be shown of SSH without a real sshd. The rest is in the lab."""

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
