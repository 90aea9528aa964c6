"""From a recipe to a served model, with mods and Ray."""

import pytest

from tests.support.recipe import RECIPE, write


@pytest.mark.broad
def test_a_recipe_with_a_mod_is_served_on_ray_recovered_and_rolled_back(owner, tmp_path):
    worker = owner["spark-b"]
    worker.inject("gid", index=5)
    owner.run("import", write(tmp_path / "recipes/tuned.yml", RECIPE))
    on_disk = ("--set", "workloads.llm.model=~/models/small")

    assert "mods/template is missing" in owner.findings("tuned", check="image", exit=3)["spark-a"]["message"]
    script = write(owner.home / "mods/template/run.sh", "true")
    greedy = owner.run("up", "tuned", *on_disk, "--set", "vars.share=0.99", exit=3)
    assert "--gpu-memory-utilization 0.99 asks for" in greedy.stderr

    first = owner.json("up", "tuned", *on_disk)["release"]

    assert owner.chat() and owner.endpoint().endswith(":8100")
    assert worker.record("start")[-1]["env"]["NCCL_IB_GID_INDEX"] == "5"
    image = worker.containers()[0]["Image"]

    script.write_text("true # another")
    second = owner.json("up", "tuned", *on_disk)["release"]
    assert worker.containers()[0]["Image"] != image
    assert "mods/template" in owner.run("releases", "diff", first, second).stdout

    script.unlink()
    owner.run("rollback", first)
    owner.shell("spark-b", f"docker kill {worker.containers()[0]['Id']}")
    owner.hears("recovered")
    assert owner.chat() and worker.containers()[0]["Image"] == image and len(owner.events("mods")) == 4
    owner.run("down")
    assert owner.nothing_runs()
