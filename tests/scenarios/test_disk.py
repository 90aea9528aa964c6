"""From `sync` to `disk prune`, beside a model that serves. tests/unit/test_disk_on_a_node.py has the hard cases."""

from tests.support.model_hub import ModelHub
from tests.support.profiles import small
from tests.support.weights import checkpoint


def test_a_prune_frees_what_sync_brought_and_the_way_back_still_works(owner, tmp_path):
    owner.profile("tried", llm={"engine": "vllm", "nodes": "all", "model": "org/tried"})
    with ModelHub("org/tried", files := checkpoint(), "hf_secret") as hub:
        owner.env = hub.in_place_of_the_real_one(owner.env, tmp_path) | {"HF_TOKEN": hub.token}
        owner.run("sync", "tried")
    for name, workload in (("before", small("llama.cpp")), ("now", small("vllm", in_docker=True))):
        owner.profile(name, llm=workload)
        owner.run("up", name)
    needs = {(one["node"], one["name"]): one["needed_by"] for one in owner.json("disk")["items"]}
    assert (
        needs["spark-b", "org/tried"] == ["profile tried"]
        and "running llm" in needs["spark-a", "~/models/small"]
    )
    for name in ("tried", "before", "now"):
        (owner.home / f"profiles/{name}.yaml").unlink()

    result = owner.json("disk", "prune", "--yes")

    assert [(one["node"], one["name"]) for one in result["items"]] == [
        (n.name, "org/tried") for n in owner.sparks
    ]
    assert result["bytes"] >= 2 * sum(map(len, files.values()))
    assert not any(list(spark.home.glob(".cache/huggingface/hub/*tried")) for spark in owner.sparks)
    assert owner.json("back")["state"] == "ready"
