"""`python -m tests.recipes FOLDER`: imports every recipe there into a scratch home, and checks the profiles.

Each must pass `profiles check`, and give rank 0 every flag of the recipe's command with the same values.
The command is rendered here a second way, with PyYAML and shlex alone. Nothing in a recipe is run.
"""

import argparse
import json
import re
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

import yaml

from sparkctl.home import Home
from tests.recipes.launching import SNAPSHOT, ranks_of
from tests.support.owner import SPARKCTL


def sparkctl(home, *words):
    done = subprocess.run([*SPARKCTL, "--home", home, *words, "--json"], capture_output=True, text=True)
    return json.loads(done.stdout)


def own_words(file):
    """None for a recipe that this simple reading cannot follow."""
    try:
        recipe = yaml.safe_load(Path(file).read_bytes())
    except yaml.YAMLError:
        return None
    command = recipe.get("command") or ""
    if not re.match(r"\s*(vllm|sglang) serve\s", command) or {"include", "overrides"} & recipe.keys():
        return None
    defaults = {"model": recipe.get("model"), **(recipe.get("defaults") or {})}
    values = {name: str(value) for name, value in defaults.items() if value is not None}
    values |= {
        name: text.replace("{{", "{").replace("}}", "}") for name, text in values.items() if "{{" in text
    }
    single = "{{" in command

    def replace(match):
        return values.get(match[1], match[0]) if match[1] else match[0][single:]

    command = re.sub(r"\{\{|\}\}|\{([^{}]+)\}", replace, command).strip()
    command = re.sub(r"\\[ \t]*(\n|$)", "", command)
    return None if re.search(r"[\n$;|&]", command) else shlex.split(command)[2:]


def by_flag(words):
    """Each flag with its values, and first whatever comes before any flag."""
    groups = [[]]
    for word in words:
        if re.match(r"--?[A-Za-z]", word):
            groups.append([])
        groups[-1].append(word)
    return groups


def lost(words, rank, model):
    given = by_flag(model if word == SNAPSHOT else word for word in rank.argv)
    [positional, *flags] = by_flag(words)
    missing = [group for group in flags if group not in given]
    return missing + [[word] for word in positional if all(word not in group for group in given)]


def check(folder, scratch):
    home, counts = Home.find(scratch), {"the same arguments": 0, "not compared": 0, "failed": 0}
    imported = sparkctl(scratch, "import", folder)
    errors = {one["file"]: one["error"] for one in sparkctl(scratch, "profiles", "check")["files"]}
    for recipe in imported.get("recipes", ()):
        if recipe["state"] == "skipped":
            continue
        verdict, problem = "not compared", recipe["error"] or errors[recipe["file"]]
        if not problem:
            [head, *_] = ranks_of(home, recipe["profile"])
            model = yaml.safe_load(Path(recipe["file"]).read_text())["workloads"]["llm"].get("model", "")
            if (words := own_words(recipe["recipe"])) is not None:
                verdict, missing = "the same arguments", lost(words, head, model.partition("@")[0])
                problem = missing and f"rank 0 does not get {', '.join(map(shlex.join, missing))}"
        counts["failed" if problem else verdict] += 1
        if problem or verdict == "not compared":
            print(f"{recipe['recipe']}: {problem or 'imported and checked; compare its arguments by hand'}")
    print(f"{sum(counts.values())} recipes; " + ", ".join(f"{name}: {n}" for name, n in counts.items()))
    return not counts["failed"] and any(counts.values())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m tests.recipes", description=__doc__)
    parser.add_argument("folder")
    with tempfile.TemporaryDirectory() as temporary:
        sys.exit(not check(parser.parse_args().folder, temporary))
