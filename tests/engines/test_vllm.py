"""sparkctl with real vLLM and GPT-2, split over two nodes. Each test leaves running what the next can use."""

import os
import re
from pathlib import Path

import openai
import pytest

from tests.engines import clients, processes
from tests.engines.settings import FRANCE, GPT2, KV_BYTES, ON_THE_CPU, PATIENCE, VLLM, VLLM_ARGS, VLLM_ENV
from tests.support.waiting import wait_until

pytestmark = pytest.mark.timeout(3 * PATIENCE)

PARIS = ("gpt2", " Paris")
# GPT-2 keeps a key and a value of 768 floats in each of 12 layers, and each of two nodes holds half of them.
TOKENS_ON_TWO_NODES = KV_BYTES // (2 * 768 * 4 * 12 // 2)


def gpt2(kv_bytes=KV_BYTES, **settings):
    return {
        "engine": "vllm",
        "nodes": 2,
        "build": {"binary": str(VLLM)},
        "model": str(GPT2),
        "args": [*VLLM_ARGS, "--kv-cache-memory-bytes", kv_bytes],
        "env": VLLM_ENV | ON_THE_CPU,
        "api_key_file": "../gpt2.key",
        "timeouts": {"stall": "90s", "stop": "15s"},
        **settings,
    }


@pytest.fixture(scope="module", autouse=True)
def profiles(owner):
    (owner.home / "gpt2.key").write_text("sesame\n")
    owner.profile("split", f"known_good_after: 1s\nworkloads: {{gpt2: {gpt2()}}}")
    owner.profile("cramped", gpt2=gpt2(kv_bytes=KV_BYTES // 8))
    owner.profile("unasked", f"known_good_after: 1s\nworkloads: {{gpt2: {gpt2(nodes=1, env=VLLM_ENV)}}}")


@pytest.fixture
def serving(owner):
    owner.run("up", "split")
    return owner


def engine_processes(owner):
    """A rank's processes all run on the venv's Python, or have been given a title by vLLM."""
    everyone = (process for spark in owner.sparks for process in processes.on(spark))
    return [one for one in everyone if processes.title(one).startswith(("VLLM::", str(VLLM.parent)))]


def shared_memory():
    return set(os.listdir("/dev/shm"))


def is_server(process):
    return processes.title(process).startswith(str(VLLM.parent)) and "serve" in process.cmdline()


def compiled_kernels(owner):
    """For each node, the libraries in its rank's cache, and when each was written."""
    servers = (next(one for one in processes.on(spark) if is_server(one)) for spark in owner.sparks)
    caches = (Path(server.environ()["TORCHINDUCTOR_CACHE_DIR"]) for server in servers)
    return [{file: file.stat().st_mtime_ns for file in cache.rglob("*.so")} for cache in caches]


def hears(owner, kind, after):
    """The message of the first such event that is not among the earlier ones."""

    def news():
        return [event["message"] for event in owner.events(kind) if event not in after]

    return wait_until(news, f'a "{kind}" event', PATIENCE)[0]


def releases(owner, profile):
    return [one for one in owner.json("releases")["releases"] if one["profile"] == profile]


def test_up_splits_the_model_over_both_nodes(owner):
    up = owner.run("up", "split", "-v")

    assert "load weights" in up.stderr
    titles = [processes.title(processes.worker_on(spark)) for spark in owner.sparks]
    assert titles == ["VLLM::Worker_TP0", "VLLM::Worker_TP1"]
    (workload,) = owner.json("status")["workloads"]
    assert (workload["state"], workload["reasons"]) == ("ready", [])
    assert 0 <= TOKENS_ON_TWO_NODES - workload["kv_tokens"] < 128, "vLLM rounds down to whole blocks"


@pytest.mark.parametrize("ask", clients.WAYS_TO_ASK)
def test_the_official_clients_are_answered_through_the_gateway(serving, ask):
    assert ask(serving.gateway, "gpt2") == PARIS


def test_the_gateway_lists_the_model_completes_text_and_counts_tokens(serving):
    client = clients.openai_at(serving.gateway)
    assert "gpt2" in [model.id for model in client.models.list()]
    counted = client.completions.create(model="gpt2", prompt="1, 2, 3, 4,", temperature=0, max_tokens=3)
    assert counted.choices[0].text == " 5, 6"
    size = clients.anthropic_at(serving.gateway).messages.count_tokens(model="gpt2", messages=FRANCE)
    assert (
        size.input_tokens == client.chat.completions.create(model="gpt2", messages=FRANCE).usage.prompt_tokens
    )


def test_a_worker_that_is_killed_under_a_stream_is_recovered(serving):
    earlier, old_processes, old_memory = serving.events(), engine_processes(serving), shared_memory()
    kernels = compiled_kernels(serving)
    stream = clients.openai_at(serving.gateway).completions.create(
        model="gpt2", prompt="Once", max_tokens=1000, stream=True, extra_body={"min_tokens": 1000}
    )
    next(stream)

    processes.worker_on(serving["spark-b"]).kill()

    with pytest.raises(openai.APIError):
        list(stream)
    assert "rank 1 on spark-b" in hears(serving, "recovering", earlier)
    assert clients.chat(serving.gateway, "gpt2") == PARIS, "the gateway holds it until the group is back"
    hears(serving, "recovered", earlier)
    assert processes.are_gone(old_processes)
    assert old_memory and not old_memory & shared_memory()
    assert all(kernels) and compiled_kernels(serving) == kernels, "the relaunch compiles nothing again"
    print(serving.run("why").stdout, serving.run("gateway", "requests").stdout)
    incident = serving.json("why")["incidents"][0]
    assert (incident["cause"], incident["node"], sum(incident["lost_requests"].values())) == (
        "exit",
        "spark-b",
        1,
    )
    # vLLM may ask for the worker's exit code before there is one.
    assert re.search(r"died unexpectedly \(exit code: (-9|None)\)", incident["summary"])
    assert "died unexpectedly" in serving.run("logs", "--previous", "--rank", "1").stdout


def test_a_frozen_worker_is_recovered(serving):
    earlier, old_processes, old_memory = serving.events(), engine_processes(serving), shared_memory()

    processes.worker_on(serving["spark-b"]).suspend()
    caught = serving.in_background(lambda: clients.chat(serving.gateway, "gpt2"))

    assert "it hangs" in hears(serving, "recovering", earlier)
    hears(serving, "recovered", earlier)
    print(serving.run("why").stdout)
    assert [(one["cause"], one["node"]) for one in serving.json("why")["incidents"][:1]] == [
        ("hang", "spark-b")
    ]
    print("The request that met the hang:", caught.exception(PATIENCE) or caught.result())
    assert clients.chat(serving.gateway, "gpt2") == PARIS
    assert processes.are_gone(old_processes)
    assert old_memory and not old_memory & shared_memory()


def test_down_leaves_no_process_and_no_shared_memory(serving):
    wait_until(lambda: releases(serving, "split")[0]["known_good"], "the release to be known-good")
    running = engine_processes(serving)
    assert len(running) >= 5 and shared_memory()

    serving.run("down")

    assert processes.are_gone(running)
    assert (engine_processes(serving), shared_memory()) == ([], set())


def test_a_killed_load_is_tried_again_and_a_context_that_does_not_fit_is_named(owner):
    owner.run("down")
    earlier, worker = owner.events(), owner["spark-b"]
    up = owner.start("up", "cramped")

    def is_loading():
        """The worker takes its place in the group as its title, just before it loads."""
        process = processes.worker_on(worker)
        return process and processes.title(process) == "VLLM::Worker_TP1" and process

    def all_is_noted():
        notes = (
            file for spark in owner.sparks for file in spark.home.glob(".local/state/*/ranks/*/shm.jsonl")
        )
        noted = "".join(file.read_text() for file in notes)
        return all(name in noted for name in shared_memory())

    # Both workers are making their queues, and a file from the last instant before an end can be missed.
    (loading := wait_until(is_loading, "the load to begin", PATIENCE)).suspend()
    processes.worker_on(owner["spark-a"]).suspend()
    wait_until(all_is_noted, "the keepers to see the shared memory")
    loading.kill()
    failed = owner.finish(up, exit=1)

    retries = [event["message"] for event in owner.events("retry") if event not in earlier]
    assert len(retries) == 1 and "on spark-b" in retries[0] and "kills it" in retries[0], retries
    assert "the estimated maximum model length is 256" in failed.stderr
    assert "--max-model-len" in failed.stderr
    assert (engine_processes(owner), shared_memory()) == ([], set())


def test_an_engine_that_was_not_meant_for_the_cpu_is_degraded_and_rollback_leaves_it(owner):
    if not releases(owner, "split"):
        owner.run("up", "split")
        wait_until(lambda: releases(owner, "split")[0]["known_good"], "the release to be known-good")

    owner.run("up", "unasked", exit=None)

    (workload,) = owner.status()["workloads"]
    assert workload["state"] == "degraded" and re.search(r"\bCPU\b", workload["reasons"][0]), workload

    back = owner.json("rollback")

    assert (back["profile"], back["state"]) == ("split", "ready")
    assert clients.chat(owner.gateway, "gpt2") == PARIS


def test_down_leaves_nothing_of_a_frozen_group_either(serving):
    """Frozen processes cannot tidy up, so they need SIGKILL, and their files need removing for them."""
    running = engine_processes(serving)
    assert processes.shared_memory_of(running)
    for process in running:
        process.suspend()

    serving.run("down")

    assert processes.are_gone(running)
    assert (engine_processes(serving), shared_memory()) == ([], set())
