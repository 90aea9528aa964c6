"""From `init` to a model that answers."""

import pytest
import yaml

from tests.lab.terminal import converse
from tests.support.owner import DIRECT, SPARKCTL


@pytest.mark.broad
def test_every_starter_profile_launches_as_it_was_written(owner):
    (owner.home / "cluster.yaml").unlink()
    assert "sparkctl init" in owner.run("status", exit=2).stderr

    found = owner.json("init", "-F", owner.home / "ssh_config", "spark-a", "spark-b")

    assert found["topology"] == "pair" and found["next"].endswith("up hello")
    assert [rail["cabled_to"] for rail in found["nodes"][0]["rails"]] == [["spark-b"], ["spark-b"]]
    assert yaml.safe_load((owner.home / "cluster.yaml").read_text())["ssh_config"] == "./ssh_config"
    owner.run("profiles", "check")
    for name in ("my-vllm", "my-sglang", "my-llama"):
        assert owner.json("up", name, "--dry-run")["ok"]
    for name in ("my-vllm-x2", "my-sglang-x2", "my-llama-x2", "my-flare-x2"):
        owner.run("up", name)
        assert "simulated" in owner.chat()
    owner.run("up", "hello")
    assert DIRECT.open(f"http://{owner['spark-b'].address}:8099").read().startswith(b"Hello from")


def test_init_on_a_terminal_asks_about_a_new_host_key_and_keeps_it(owner, tmp_path):
    known, config = tmp_path / "new_known_hosts", tmp_path / "asking_config"
    asking = f'StrictHostKeyChecking ask\nUserKnownHostsFile "{known}"\n'
    config.write_text(asking + (owner.home / "ssh_config").read_text())
    init = [*SPARKCTL, "--home", tmp_path / "new", "init", "-F", config, "spark-a"]

    converse(init, [(r"Trust it and connect .*\? ", "yes")], owner.env)

    assert known.read_text() and (tmp_path / "new/cluster.yaml").exists()
