"""A server that runs and is of no use."""

from tests.control.engines import Model
from tests.control.owner import HOUR
from tests.support.profiles import small

LOOP = " !" * 16


def test_a_model_that_repeats_one_token_is_left_running_and_known_good_only_once_it_works(
    sparks, monkeypatch
):
    owner = sparks(1)
    owner.profile("llm", llm=small("vllm"))
    monkeypatch.setattr(Model, "answer", LOOP)
    assert owner.json("up", "llm")["state"] == "degraded"
    rank = owner["spark-a"].rank()
    owner.wait(HOUR)
    assert (owner.status()["state"], owner.marks()) == ("degraded", {1: None})

    rank.answer = "One, two, three."
    cleared, good = owner.hears("cleared"), owner.hears("known-good")
    assert good["time"] - cleared["time"] >= 600

    rank.answer = LOOP
    owner.until("degraded")
    assert owner.ranks() == [[rank]] and not owner.events("recovering")
