"""`compare`, held clients and `fit`, through the real command, daemon, gateway and SSH."""

import json
import signal

import psutil
import pytest

from tests.support import weights
from tests.support.gateway import ClientLoop, chat, free_address
from tests.support.model_hub import ModelHub
from tests.support.profiles import small
from tests.support.waiting import wait_until
from tests.unit.test_fit import MINIMAX, write_gguf

GIB = 2**30
SHORT = ("--concurrency", 1, "--runs", 2, "--tokens", 8)
JOBS = {"Sparkctl-Client": "vps jobs"}


def with_a_gateway(owner):
    address = free_address()
    owner.configure(gateway={"listen": address, "aliases": ["default"]})
    owner.profile("prod", llm=small("flare", memory={"reserve": "28GiB"}))
    owner.run("up", "prod")
    return f"http://{address}"


def held(owner):
    return json.loads(owner.run_in_process("gateway", "status", "--json").stdout)["held"]


def test_a_row_is_measured_with_a_busy_client_held_and_keeps_the_lowest_memory_of_its_side_load(sparks):
    owner = sparks(1)
    url, ssh = with_a_gateway(owner), f"ssh -F '{owner.home}/ssh_config' spark-a"
    side_load = f"{ssh} gpu-job --gib 10 --seconds 2; echo of release $SPARKCTL_RELEASE; exit 7"

    with ClientLoop(lambda: chat(url, headers=JOBS, max_tokens=4).status) as client:
        words = ("prod", "--set", "memory.reserve=20GiB", *SHORT, "--only", "names", "--while", side_load)
        (row,) = owner.json("compare", *words)["rows"]
        client.goes_on()

    assert row["speeds"][0]["tokens_per_second"] > 0 and row["checks"][0]["verdict"] == "ok"
    assert (row["side_load"]["exit"], row["side_load"]["last_line"]) == (7, "of release 2")
    idle = owner.until("ready")["nodes"][0]["memory_available"]
    assert row["lowest_available"] == pytest.approx(idle - 8 * GIB - 10 * GIB, abs=GIB)
    assert {answer for answers in client.answers for answer in answers} == {200}

    owner.run_in_process("gateway", "pause", "vps jobs", "--for", "30m")
    waiting = owner.in_background(lambda: chat(url, headers=JOBS))
    wait_until(lambda: held(owner) == 1, "the paused client to be held")
    assert chat(url).status == 200 and not waiting.done()
    owner.run_in_process("gateway", "resume", "vps jobs")
    assert waiting.result().status == 200


@pytest.mark.broad
def test_neither_ctrl_c_nor_a_killed_daemon_ends_it_or_leaves_a_side_load_or_a_client_behind(
    sparks, tmp_path
):
    owner, pids = sparks(1), tmp_path / "pids"
    url = with_a_gateway(owner)
    side_load = f"test -e '{pids}' || {{ echo $$ > '{pids}'; sleep 600; }}"
    compare = owner.start("compare", "prod", *SHORT, "--only", "names", "--while", side_load)
    shell = psutil.Process(int(wait_until(lambda: pids.exists() and pids.read_text(), "the side load")))

    compare.send_signal(signal.SIGINT)
    owner.finish(compare, exit=130)
    owner.kill_daemon()

    assert owner.json("wait")["rows"][0]["side_load"]["exit"] == 0 and owner.until("ready")["release"] == 1
    assert not shell.is_running() or shell.status() == psutil.STATUS_ZOMBIE

    bench = owner.start("bench", "--exclusive", "--tokens", 1000, "--runs", 100)
    assert "Measuring" in bench.stderr.readline()
    waiting = owner.in_background(lambda: chat(url))
    wait_until(lambda: held(owner) == 1, "the client to be held")
    owner.kill_daemon()
    assert waiting.result(30).status == 200


@pytest.mark.broad
def test_a_playbook_undoes_nothing_when_its_bench_has_no_verdict(sparks, tmp_path):
    owner, playbook = sparks(1), tmp_path / "judge.yaml"
    url = with_a_gateway(owner)
    playbook.write_text(
        "steps: [sparkctl: bench --concurrency 1 --runs 1 --tokens 64]\non_failure: [sparkctl: down]"
    )

    with ClientLoop(*[lambda: chat(url, max_tokens=400).status] * 2):
        (step,) = owner.json("play", playbook, exit=1)["steps"]

    assert step["result"] == "no verdict" and owner.status()["state"] == "ready"


@pytest.mark.broad
def test_fit_reads_only_the_hubs_metadata_and_a_launch_is_warned_of_its_context(sparks, tmp_path):
    owner, config = sparks(1), json.dumps(MINIMAX | {"max_position_embeddings": 196_608}).encode()
    shard = weights.safetensors(3 * 2**20)
    files = {
        "config.json": config,
        "model.safetensors": shard,
        "a-Q8_0.gguf": write_gguf(tmp_path / "a").read_bytes(),
    }
    with ModelHub("org/name", files, "hf_token") as hub:
        owner.env = hub.in_place_of_the_real_one(owner.env, tmp_path) | {"HF_TOKEN": "hf_token"}
        fit, quantised = (
            owner.json("fit", "org/name", "--kv-dtype", "fp8"),
            owner.json("fit", "org/name:Q8_0"),
        )

    assert (fit["fits"], fit["nodes"], fit["weights_bytes"]) == (True, 1, 3 * 2**20)
    assert fit["kv_bytes_per_token"] == 62 * 8 * 2 * 128 and hub.bytes_sent < 2**20
    assert (quantised["engine"], quantised["kv_bytes_per_token"]) == ("llama.cpp", 32 * 8 * 2 * 128 * 2)

    (owner["spark-a"].home / "models/small/config.json").write_bytes(config)
    owner.profile("long", llm=small("vllm", args=["--max-model-len", "1M"]))
    plan = json.loads(owner.run_in_process("up", "long", "--dry-run", "--json").stdout)
    (finding,) = (one for one in plan["findings"] if one["check"] == "context")
    assert plan["ok"] and finding["level"] == "warn" and "1,048,576 tokens" in finding["message"]
    assert "does not fit on 1 node with" in owner.run_in_process("fit", "long", exit=1).stdout
