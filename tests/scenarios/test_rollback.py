"""The way back to a build that has since been replaced on the node."""

import hashlib
import shlex

import pytest

from tests.support.profiles import IMAGES, small


@pytest.mark.lab_too
def test_a_rollback_outlives_a_rebuild_in_place_a_moved_tag_and_a_prune(owner):
    a, b = owner.sparks

    def builds():
        program = shlex.quote(b.record("start")[-1]["argv"][0])
        binary = hashlib.sha256(owner.shell("spark-b", f"cat {program}").encode()).hexdigest()
        return a.containers()[0]["Image"], binary

    native = small("flare", nodes=["spark-b"], build={"binary": "~/flare/flare"})
    owner.profile("it", boxed=small("vllm", in_docker=True), native=native)
    owner.run("up", "it")
    owner.run("releases", "mark", 1, "good")
    good = builds()

    a.inject("retag", image=IMAGES["vllm"])
    b.inject("rebuild")
    assert owner.json("up", "it")["known_good"] is False
    assert not set(builds()) & set(good)
    owner.shell("spark-a", "docker image prune -f")
    assert owner.json("rollback")["release"] == 1
    assert builds() == good

    b.inject("kill-rank")
    assert "rank 0 on spark-b was killed by signal 9" in owner.hears("recovering")
    owner.hears("recovered")
    assert builds() == good and "simulated" in owner.chat("native")

    pids = owner.pids()
    owner.shell("spark-b", "rm -r .local/state/sparkctl-node/builds")
    assert "no copy of the old one is kept" in owner.run("restart", exit=3).stderr
    assert owner.pids() == pids
