"""The real llama.cpp, launched by `sparkctl up` and asked through the official client."""

import openai

from tests.lab.node import LLAMA_FOLDER

GPT2 = {
    "engine": "llama.cpp",
    "build": {"binary": f"{LLAMA_FOLDER}/llama-server"},
    "model": f"{LLAMA_FOLDER}/gpt2.gguf",
    "args": ["-c", "512", "-t", "1"],
    "env": {"CUDA_VISIBLE_DEVICES": ""},
}


def capital_of_france(status):
    [workload] = status["workloads"]
    question = [{"role": "user", "content": "What is the capital of France?"}]
    with openai.OpenAI(base_url=f"{workload['endpoint']}/v1", api_key="none", max_retries=0) as client:
        [model] = client.models.list()
        reply = client.chat.completions.create(model=model.id, messages=question, max_tokens=9, temperature=0)
    return reply.choices[0].message.content


def programs(owner):
    listed = (
        node.root(["pgrep", "--list-name", "llama-server|ggml-rpc"], check=False) for node in owner.sparks
    )
    return [done.stdout.split()[1::2] for done in listed]


def received_on_rail(node):
    return int(node.run(["cat", "/sys/class/net/enp1s0f0np0/statistics/rx_bytes"]).stdout)


def test_it_answers_across_two_nodes_recovers_from_a_killed_and_a_frozen_worker_and_answers_on_one(owner):
    pair = {**GPT2, "nodes": 2, "workers": {"args": ["-t", "1"]}, "timeouts": {"stall": "10s"}}
    owner.profile("pair", gpt2=pair)
    owner.profile("single", gpt2=GPT2)
    worker = owner["spark-b"]

    up = owner.json("up", "pair")

    loaded = received_on_rail(worker)
    assert up["state"] == "ready" and programs(owner) == [["llama-server"], ["ggml-rpc-server"]]
    assert loaded > 30 * 2**20, "the worker's layers came over the fabric"
    assert "Paris" in capital_of_france(up)
    assert received_on_rail(worker) > loaded

    for count, (signal, cause) in enumerate([("-KILL", "killed by signal 9"), ("-STOP", "it hangs")], 1):
        worker.root(["kill", signal, worker.root(["pidof", "ggml-rpc-server"]).stdout.strip()])
        assert cause in owner.hears("recovering", count=count)
        owner.hears("recovered", count=count)
        assert "Paris" in capital_of_france(owner.status())

    up = owner.json("up", "single")

    assert "Paris" in capital_of_france(up) and programs(owner) == [["llama-server"], []]
    owner.run("down")
    assert programs(owner) == [[], []]
