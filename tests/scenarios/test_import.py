"""From a recipe to a served model, with mods and Ray. The recipes are invented."""

import json
import subprocess
import sys

from tests.support.owner import SPARKCTL
from tests.support.profiles import IMAGES

RECIPE = f"""\
recipe_version: "1"
model: org/small
container: {IMAGES["vllm"]}
mods: [mods/template]
defaults: {{port: 8100, tensor_parallel: 2, share: 0.50}}
env: {{NCCL_IB_GID_INDEX: 3}}
command: |
  vllm serve org/small --port {{port}} -tp {{tensor_parallel}} \\
    --gpu-memory-utilization {{share}} --distributed-executor-backend ray
"""


def write(file, text):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(text if isinstance(text, bytes) else text.encode())
    return file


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


def test_import_runs_nothing_and_loses_no_file(tmp_path):
    home, trap = tmp_path / "home", f"touch {tmp_path}/ran"

    def states(*words, exit=0):
        done = subprocess.run([*SPARKCTL, "--home", home, "import", *words, "--json"], capture_output=True)
        assert done.returncode == exit, done.stderr
        return [(one["profile"], one["state"]) for one in json.loads(done.stdout)["recipes"]]

    recipe = write(tmp_path / "recipes/it.yaml", f"{RECIPE}pre_exec: {trap}\npost_commands: [{trap}]\n")
    write(tmp_path / "recipes/big/it.yaml", RECIPE.replace("\n", "\r\n").encode("utf-16"))
    write(tmp_path / "recipes/mods/template/run.sh", trap)
    write(tmp_path / "recipes/registry.yaml", "name: mine")

    assert states(recipe.parent) == [("it", "imported"), (None, "skipped"), ("it-big", "imported")]
    assert states(recipe.parent) == [("it", "unchanged"), (None, "skipped"), ("it-big", "unchanged")]
    profile = home / "profiles/it.yaml"
    assert f"{tmp_path}/recipes/mods/template" in profile.read_text()

    for edited, copy in (("0.6", "it.yaml.bak"), ("0.7", "it.yaml.bak1")):
        mine = write(profile, profile.read_text().replace("share: 0.5", f"share: {edited}")).read_text()
        assert states(recipe, exit=3) == [(None, "refused")] and profile.read_text() == mine
        assert states(recipe, "--force") == [("it", "replaced")]
        assert (home / "profiles" / copy).read_text() == mine

    write(home / "profiles/own.yml", "workloads: {}")
    own, fresh = write(tmp_path / "own.yaml", RECIPE), write(tmp_path / "fresh.yaml", RECIPE)
    outcomes = states(own, tmp_path / "absent.yaml", fresh, exit=2)
    assert outcomes == [(None, "refused"), (None, "failed"), ("fresh", "imported")]
    assert (home / "profiles/own.yml").read_text() == "workloads: {}"

    checked = subprocess.run([sys.executable, "-m", "tests.recipes", recipe.parent], capture_output=True)
    assert checked.returncode == 0 and b"2 recipes; the same arguments: 2," in checked.stdout
    assert not (tmp_path / "ran").exists()
