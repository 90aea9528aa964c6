"""`setup` and `fabric` on simulated Sparks. The lab has them against the real sudo and netplan."""

import subprocess

import pytest

from sparkctl.fabric.netplan import FILE
from tests.support.command import checked
from tests.support.owner import SPARKCTL
from tests.support.waiting import wait_until


def with_password(owner, password, *words, exit=0):
    argv = [*SPARKCTL, "--home", owner.home, *words, "--password-stdin"]
    return checked(
        subprocess.run(argv, input=f"{password}\n", capture_output=True, text=True, env=owner.env), exit
    )


def files(owner):
    return {file: file.read_bytes() for spark in owner.sparks for file in spark.root.glob("etc/netplan/*")}


def test_unaddressed_sparks_get_the_plans_files_and_lose_them_again(sparks):
    owner = sparks(rails=0)

    plan = owner.json("fabric", "apply", "--yes")

    assert plan["topology"] == "pair" and [len(spark.fabric_addresses) for spark in owner.sparks] == [2, 2]
    assert files(owner) == {
        owner[one["name"]].root / FILE[1:]: one["netplan"].encode() for one in plan["nodes"]
    }
    owner.run("fabric", "undo", "--yes")
    assert files(owner) == {} and owner["spark-b"].fabric_addresses == {}


@pytest.mark.broad
def test_the_first_steps_with_a_password_lead_to_a_model_on_two_nodes(sparks):
    owner = sparks(rails=0)
    (owner.home / "cluster.yaml").unlink()
    for spark in owner.sparks:
        spark.inject("no-sudo")
        spark.inject("page-cache")

    assert owner.json("init", "-F", owner.home / "ssh_config", "spark-a", "spark-b")["next"].endswith(
        "fabric apply"
    )
    assert "sparkctl fabric plan" in owner.run("up", "my-flare-x2", exit=3).stderr
    assert "refused the password" in with_password(owner, "wrong", "setup", exit=3).stderr
    assert "fabric apply" in with_password(owner, "spark", "setup", "--watchdog").stdout
    assert "--password-stdin" in owner.run("fabric", "apply", "--yes", exit=3).stderr
    with_password(owner, "spark", "fabric", "apply")
    owner.run("up", "my-flare-x2")

    assert "simulated" in owner.chat() and owner["spark-b"].record("drop_caches")
    assert "is using the rails" in owner.run("fabric", "apply", "--mtu", 1500, exit=3).stderr
    owner.run("down")
    with_password(owner, "spark", "setup", "--undo")
    assert not list(owner["spark-b"].root.glob("usr/local/sbin/*"))


@pytest.mark.broad
def test_only_the_broken_node_of_a_ring_changes_and_an_edit_since_is_not_lost(sparks):
    owner = sparks(4, topology="ring")
    before, broken = files(owner), owner["spark-c"]
    assert owner.json("fabric")["works"]
    broken.inject("rail-down", hca="rocep1s0f0")
    broken.inject("rail-down", hca="roceP2p1s0f0")
    assert "port 0 of spark-c and port 1 of spark-d" in owner.run("fabric", "plan", exit=1).stdout
    broken.fix()
    broken.inject("no-address", hca="rocep1s0f1")

    plan = owner.json("fabric", "apply", "--yes")

    assert [one["name"] for one in plan["nodes"] if one["netplan"]] == ["spark-c"] and owner.json("fabric")[
        "works"
    ]
    assert "enp1s0f1np1" not in (broken.root / "etc/netplan/40-cx7.yaml").read_text()
    ours = broken.root / FILE[1:]
    ours.write_text(f"{ours.read_text()}# Mine.\n")
    assert "has been edited since" in owner.run("fabric", "undo", "--yes", exit=3).stderr
    ours.unlink()
    owner.run("fabric", "undo", "--yes")
    assert files(owner) == before


@pytest.mark.broad
def test_a_change_that_was_never_confirmed_is_taken_back_at_a_reboot(sparks):
    owner = sparks(rails=0)
    first, second = owner.sparks
    first.inject("rail-cut", hca="roceP2p1s0f0")
    applying = owner.start("fabric", "apply", "--yes", "--revert-after", "1h")
    wait_until(lambda: first.fabric_addresses and second.fabric_addresses, "the change")
    applying.kill()

    second.inject("reboot")

    wait_until(lambda: not second.fabric_addresses, "the revert")
    assert list(files(owner)) == [first.root / FILE[1:]]


@pytest.mark.broad
@pytest.mark.parametrize("verb", ["apply", "undo"])
def test_a_change_that_only_one_node_kept_is_finished_by_apply_or_taken_back_by_undo(sparks, verb):
    owner = sparks(rails=0)
    owner.run("fabric", "apply", "--yes")
    whole = files(owner)
    owner.configure(nodes=["spark-b"])
    owner.run("fabric", "undo", "--yes")
    owner.configure()
    assert len(files(owner)) == 1

    owner.run("fabric", verb, "--yes")

    assert files(owner) == (whole if verb == "apply" else {})
