"""`import`, on a folder of recipes."""

import json
import subprocess
import sys

from tests.support.command import run_in_process
from tests.support.recipe import RECIPE, write


def test_import_runs_nothing_and_loses_no_file(tmp_path):
    home, trap = tmp_path / "home", f"touch {tmp_path}/ran"

    def states(*words, exit=0):
        done = run_in_process(home, "import", *words, "--json", exit=exit)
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
