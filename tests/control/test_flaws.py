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


def test_llama_cpp_on_the_cpu_is_found_though_nvidia_smi_did_not_answer_at_its_start(sparks):
    owner = sparks(1)
    owner.profile("llm", llm=small("llama.cpp"))
    spark = owner["spark-a"]
    spark.load_seconds = 100
    up = owner.begin("up", profile="llm")
    owner.wait_for(spark.running)
    spark.gpu_error = "nvidia-smi did not answer within 4s"
    owner.finish(up)
    spark.rank().memory = 0
    owner.wait(300)
    assert not owner.events("degraded")

    spark.gpu_error = None

    assert "runs on the CPU of spark-a" in owner.hears("degraded")["message"]
