"""`sparkctl run`."""

import json

import pytest

from tests.support.timeline import lives, overlap
from tests.support.waiting import wait_until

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
def test_a_batch_keeps_every_node_busy_lists_what_failed_and_brings_the_model_back(owner, prompts):
    owner.run("up", "qwen-tp2")

    done = owner.run("run", "ltx-batch", "--each", prompts, "--", *LTX, exit=4)

    assert sorted(prompt for spark in owner.sparks for prompt in given(spark)) == sorted(PROMPTS)
    assert all(given(spark) for spark in owner.sparks)
    assert "6 of 6 finished, 1 failed" in done.stderr
    assert "exited with code 1: this one will fail" in done.stderr
    assert "[3 on spark-" in done.stdout
    assert not any(overlap(lives(spark, "flare"), lives(spark, "ltx")) for spark in owner.sparks)
    assert all(lives(spark, "ltx") for spark in owner.sparks)
    assert "simulated" in owner.chat()
    assert owner.json("logs", "job")["logs"][0]["failure"] == "item 3 exited with code 1"


def test_shards_and_shells_get_their_text_as_text(owner, prompts):
    owner.profile("plain", "job: {nodes: all}")

    shards = owner.run("run", "plain", "--each", prompts, "--", "cat", "${shard_file}").stdout
    echoed = owner.run("run", "plain", "--each", prompts, "--", "sh", "-c", 'printf "%s\\n" ${item}').stdout

    for output in (shards, echoed):
        assert sorted(line.partition("] ")[2] for line in output.splitlines()) == sorted(PROMPTS)
    assert owner.status()["state"] == "stopped"
    assert "either '${item}'" in owner.run("run", "plain", "--each", prompts, "--", "true", exit=2).stderr
    assert "has only a job" in owner.run("up", "plain", exit=2).stderr
    assert "32.0 GiB for job" in owner.findings("ltx-batch", check="memory")["spark-b"]["message"]
    assert "has no `job` section" in owner.run("run", "video", "--", "true", exit=2).stderr
    assert json.loads(owner.run("--json", "run", "plain", "--", "false", exit=1).stdout)["job"]["failed"] == 2


def test_a_job_outlives_the_daemon_is_guarded_and_can_be_cancelled(owner, tmp_path):
    owner.profile("plain", "job: {nodes: 1}")
    (tmp_path / "items").write_text("first\nsecond\nthird\n")
    spark = owner["spark-a"]
    owner.run(
        "run",
        "plain",
        "--no-wait",
        "--each",
        tmp_path / "items",
        "--",
        "gpu-job",
        "--gib",
        "9",
        "--until",
        "${item}",
    )
    wait_until(spark.running, "the first item")

    owner.kill_daemon()
    (spark.home / "first").touch()
    wait_until(
        lambda: owner.status()["job"] and owner.status()["job"]["done"] == 1, "the first to be counted"
    )
    wait_until(lambda: any(job["memory"] >= 9 * 2**30 for job in spark.running()), "the second item")
    spark.inject("memory", available=1)
    owner.hears("failed", "item 2 was stopped by the memory guard")
    spark.fix()
    wait_until(lambda: len(spark.record("start")) == 3, "the third item")

    assert owner.json("cancel")["state"] == "stopped"
    assert [start["argv"][-1] for start in spark.record("start")] == ["first", "second", "third"]
    assert owner.nothing_runs()
