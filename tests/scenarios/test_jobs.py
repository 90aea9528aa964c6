"""`sparkctl run`."""

import json

import pytest

from tests.support.timeline import lives, overlap

LTX = [
    "python",
    "-m",
    "ltx_pipelines.distilled",
    "--prompt",
    "${item}",
    "--output-path",
    "clip-${item_number}.mp4",
]
PROMPTS = [
    "a cat; $(touch pwned)",
    "~/not a path",
    "this one will fail",
    'it\'s "quoted" ${port}',
    "naïve ☃",
    "six",
]


@pytest.fixture
def prompts(tmp_path):
    file = tmp_path / "prompts.txt"
    file.write_bytes("\r\n\r\n".join(PROMPTS).encode("utf-16"))
    return file


def given(spark):
    return [
        start["argv"][start["argv"].index("--prompt") + 1]
        for start in spark.record("start")
        if "--prompt" in start["argv"]
    ]


@pytest.mark.lab_too
def test_a_batch_gets_its_text_as_text_lists_what_failed_and_brings_the_model_back(owner, prompts):
    owner.run("up", "qwen-tp2")

    done = owner.run("run", "ltx-batch", "--each", prompts, "--", *LTX, exit=4)

    assert sorted(prompt for spark in owner.sparks for prompt in given(spark)) == sorted(PROMPTS)
    assert "6 of 6 finished, 1 failed" in done.stderr
    assert "exited with code 1: this one will fail" in done.stderr
    assert "[3 on spark-" in done.stdout
    assert not any(overlap(lives(spark, "flare"), lives(spark, "ltx")) for spark in owner.sparks)
    assert any(lives(spark, "ltx") for spark in owner.sparks)
    assert "simulated" in owner.chat()
    assert owner.json("logs", "job")["logs"][0]["failure"] == "item 3 exited with code 1"

    owner.run("down")
    owner.profile("plain", "job: {nodes: all}")
    for command in (["cat", "${shard_file}"], ["sh", "-c", 'printf "%s\\n" ${item}']):
        output = owner.run("run", "plain", "--each", prompts, "--", *command).stdout
        assert sorted(line.partition("] ")[2] for line in output.splitlines()) == sorted(PROMPTS)
    failed = json.loads(owner.run("--json", "run", "plain", "--", "false", exit=1).stdout)
    assert (failed["job"]["failed"], failed["state"]) == (2, "stopped")


def test_each_items_own_files_come_back_and_its_output_is_whole(owner, tmp_path):
    owner.profile("plain", "job: {nodes: all}")
    (tmp_path / "items").write_text("a $(cat)\nhangs\nb\nc\n")
    owner.shell("spark-a", "mkdir out; echo old > out/old.txt")
    script = """mkdir -p out; ln -sf /etc/hostname out/link.txt; [ "$SPARKCTL_ITEM" != hangs ] || sleep 999
        cat > out/clip.txt <<EOF\n${item}\nEOF
        printf '%020000d\\n\\nend\\n' 0"""
    limits = ["--item-timeout", "3s", "--fetch", "out/*.txt", "--to", tmp_path / "clips"]

    done = owner.run(
        "run", "plain", "--each", tmp_path / "items", *limits, "--", "bash", "-ec", script, exit=1
    )

    assert sorted(file.read_text() for file in (tmp_path / "clips").iterdir()) == ["a $(cat)\n", "b\n", "c\n"]
    first = [line.partition("] ")[2] for line in done.stdout.splitlines() if line.startswith("[1 ")]
    assert first == ["0" * 20_000, "", "end"]
    assert "--item-timeout of 3s: hangs" in done.stderr and "3 files" in done.stderr
