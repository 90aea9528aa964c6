"""Plugs and the witness, through the real commands, daemon, SSH and HTTP."""

import pytest
import yaml

from sparkctl.sim.plugs import SECRET
from sparkctl.sim.provision import write_home
from tests.support.inbox import Inbox
from tests.support.profiles import small
from tests.support.waiting import wait_until


def on_plugs(sparks, kind, **settings):
    owner = sparks(2, plugs=[kind])
    write_home(owner.home, owner.cluster.folder / "keys", owner.sparks, owner.cluster.plugs)
    written = yaml.safe_load((owner.home / "cluster.yaml").read_text())
    owner.configure(**written | settings)
    return owner, written


def switched(spark):
    return [one["on"] for one in spark.record("mains")]


@pytest.mark.broad
def test_a_stuck_clock_is_cured_by_enough_time_without_mains(sparks):
    power = {"after": "5s", "off_for": "3s", "cure_stuck_clock": True}
    owner, _ = on_plugs(sparks, "home-assistant", power=power)
    assert owner.findings(check="protection")["spark-b"]["level"] == "warn"
    owner.run("power", "test", "spark-b", "--yes")
    owner["spark-b"].inject("stuck-clock", drain=9)
    owner.profile("llm", llm=small("vllm", nodes=2))
    owner.run("up", "llm", "--skip", "gpu-clock", exit=None)

    owner.hears("power-failed", "stuck at 507 MHz")
    owner.hears("power-back", "after 10s without power")

    owner.until("ready")
    assert switched(owner["spark-b"]) == [False, True] * 3 and not switched(owner["spark-a"])
    assert [boot["clean"] for boot in owner["spark-b"].record("boot")] == [True] * 3
    assert not [
        file
        for file in owner.home.glob("state/*.*")
        if file.is_file() and SECRET.encode() in file.read_bytes()
    ]


@pytest.mark.broad
def test_the_witness_brings_back_the_spark_that_runs_the_daemon(sparks):
    with Inbox() as inbox:
        owner, written = on_plugs(sparks, "tasmota")
        nodes = [written["nodes"][0] | {"ssh": "local"}, "spark-b"]
        owner.configure(**written | {"nodes": nodes, "witness": "spark-b", "notify": [inbox.url]})
        own = owner["spark-a"]
        owner.env |= own.env
        owner.reaches_all()
        owner.run("power", "test", "spark-a", "--yes", exit=None)
        wait_until(lambda: switched(own) == [False, True] and "crash" not in own.faults(), "its plug's timer")
        owner.run("wait")
        wait_until(lambda: not owner.json("power", "status")["plugs"][0]["obstacle"], "the witness's orders")
        contact = owner["spark-b"].home / ".local/state/sparkctl-node/witness/contact.json"
        wait_until(lambda: SECRET in contact.read_text(), "the witness to know the plug")

        own.inject("freeze")

        wait_until(lambda: any("answers again" in one["title"] for one in inbox.messages), "the witness")
        assert switched(own) == [False, True] * 2 and not switched(owner["spark-b"])
        assert "its power is cut for 3s" in owner.hears("power", "reported by the witness")
        assert contact.parent.stat().st_mode & 0o077 == 0
