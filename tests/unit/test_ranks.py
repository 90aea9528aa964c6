"""Each engine's whole command line, and what `memory.reserve` becomes."""

import shlex

import pytest

from sparkctl.checks import run_checks
from sparkctl.checks.input import CheckInput
from sparkctl.plan.ranks import plan_group
from tests.support.facts import A0, B0, facts


@pytest.fixture
def plan(release_of):
    def planned(settings, second=None):
        (group,) = release_of(f"workloads: {{llm: {{model: ~/m, nodes: 2, {settings}}}}}").groups()
        return plan_group(group, {"spark-a": facts(1), "spark-b": second or facts(2)}, "cluster", 1)

    return planned


@pytest.mark.parametrize(
    ("engine", "head", "worker"),
    [
        (
            "flare",
            "flare run /home/ops/m --rank 0 --rendezvous 10.0.0.1:29800 --gpus 0 --host 192.0.2.1 --port 8000"
            " --memory-limit=-28GiB",
            "flare run --rank 1 --rendezvous 10.0.0.1:29800 --gpus 0 --memory-limit=-28GiB",
        ),
        (
            "vllm",
            "vllm serve /home/ops/m --tensor-parallel-size 2 --distributed-executor-backend mp --nnodes 2"
            " --node-rank 0 --master-addr 10.0.0.1 --master-port 29521 --host 192.0.2.1 --port 8000"
            " --gpu-memory-utilization 0.66",
            "vllm serve /home/ops/m --tensor-parallel-size 2 --distributed-executor-backend mp --nnodes 2"
            " --node-rank 1 --master-addr 10.0.0.1 --master-port 29521 --headless --gpu-memory-utilization 0.66",
        ),
        (
            "sglang",
            "python3 -m sglang.launch_server --model-path /home/ops/m --tp-size 2 --nnodes 2 --node-rank 0"
            " --dist-init-addr 10.0.0.1:20000 --host 192.0.2.1 --port 30000 --enable-metrics"
            " --mem-fraction-static 0.63",
            "python3 -m sglang.launch_server --model-path /home/ops/m --tp-size 2 --nnodes 2 --node-rank 1"
            " --dist-init-addr 10.0.0.1:20000 --host 192.0.2.2 --port 30000 --enable-metrics"
            " --mem-fraction-static 0.63",
        ),
        (
            "llama.cpp",
            "llama-server -m /home/ops/m --host 192.0.2.1 --port 8080 --metrics --rpc 10.0.0.2:50052"
            " -ngl 999 --fit on --fit-target 36864",
            "ggml-rpc-server --host 10.0.0.2 -p 50052 -c",
        ),
    ],
)
def test_the_command_lines(plan, engine, head, worker):
    ranks = plan(f"engine: {engine}, memory: {{reserve: 28GiB}}")
    assert [shlex.join(rank.argv) for rank in ranks] == [head, worker]


def test_the_tightest_node_sets_the_fraction_for_all(plan):
    ranks = plan("engine: vllm, memory: {reserve: 28GiB}", facts(2, available=100))
    assert [rank.argv[-1] for rank in ranks] == ["0.54", "0.54"]


def test_a_users_flag_replaces_the_derived_one_by_any_spelling(plan):
    head, _ = plan("engine: vllm, args: [-tp, 1, --master_port=1234]")
    assert {"--tensor-parallel-size", "--master-port"}.isdisjoint(head.argv)
    assert head.argv[-3:] == ("-tp", "1", "--master_port=1234")


def test_flares_peers_are_spared_the_flags_of_rank_0(plan):
    head, peer = plan("engine: flare, args: [--served-model-name, q, --port=9, --offline]")
    assert head.argv[-4:] == ("--served-model-name", "q", "--port=9", "--offline")
    assert peer.argv[-3:] == ("--gpus", "0", "--offline")


def test_rails_that_disagree_leave_the_choice_to_nccl_and_keep_it_off_other_addresses(plan):
    second = facts(2, {A0: {3: "172.16.0.2/24", 5: "10.0.0.2/24"}, B0: {3: "10.0.1.2/24"}})
    head, worker = plan("engine: vllm", second)
    assert (head.env["NCCL_IB_GID_INDEX"], worker.env["NCCL_IB_GID_INDEX"]) == ("3", "-1")
    assert worker.env["NCCL_IB_ADDR_RANGE"] == "10.0.0.0/23"
    assert [(rank.env["B12X_ROCE_HCA"], rank.env["B12X_ROCE_GID_INDEX"]) for rank in (head, worker)] == [
        (A0, "3"),
        (A0, "5"),
    ]


@pytest.mark.parametrize(
    ("settings", "available", "level", "expected"),
    [
        (
            "engine: flare, memory: {needs: 80G, reserve: 28G}",
            107,
            "fail",
            "107.0 GiB available - 80.0 GiB for llm - 28.0 GiB reserve = 1.0 GiB too little",
        ),
        ("engine: flare", 2, "fail", "too little to start anything"),
        ("engine: vllm, args: [--gpu-memory-utilization, 0.9]", 100, "fail", "0.9 asks for 109.5 GiB"),
        (
            "engine: sglang",
            100,
            "fail",
            "SGLang wants every node to have at least 90% of the 115.0 GiB that spark-a has",
        ),
        (
            "engine: vllm, memory: {reserve: 9G}, args: [--kv-cache-memory, 1]",
            115,
            "warn",
            "pins the KV cache",
        ),
        ("engine: llama.cpp, memory: {reserve: 9G}, args: [-c, 1]", 115, "warn", "sets -c"),
        ("engine: sglang, memory: {reserve: 9G}, command: [run]", 115, "warn", "`command` replaces"),
    ],
)
def test_the_memory_check(release_of, settings, available, level, expected):
    release = release_of(f"workloads: {{llm: {{model: ~/m, nodes: 2, {settings}}}}}")
    nodes = {"spark-a": facts(1), "spark-b": facts(2, available=available)}
    findings = run_checks(CheckInput("cluster", list(release.nodes.values()), nodes, groups=release.groups()))
    *_, finding = [finding for finding in findings if finding.check == "memory" and finding.level != "ok"]
    assert finding.level == level
    assert expected in finding.message


@pytest.mark.parametrize(
    ("second", "reserve", "level"),
    [
        ("engine: vllm, model: ~/m, port: 1", "8G", "fail"),
        ("engine: vllm, model: ~/m, port: 1", "50G", "ok"),
        ("engine: comfyui, class: burst, memory: {needs: 12G}", "8G", "fail"),
        ("engine: comfyui, class: always-on, memory: {needs: 12G}", "8G", "ok"),
    ],
)
def test_what_starts_after_an_engine_that_sizes_itself_must_fit_in_its_reserve(
    release_of, second, reserve, level
):
    first = f"engine: vllm, model: ~/m, memory: {{reserve: {reserve}}}"
    release = release_of(f"workloads: {{a: {{{first}}}, b: {{{second}}}}}")
    survey = CheckInput(
        "cluster", list(release.nodes.values()), {"spark-a": facts()}, groups=release.groups()
    )
    assert [finding.level for finding in run_checks(survey) if finding.check == "memory"] == [level]


def test_a_key_reaches_a_command_of_the_users_own(plan):
    head, _ = plan("engine: llama.cpp, api_key_file: k, command: [run, '${api_key_file}']")
    assert head.env["LLAMA_API_KEY"] == head.key == "\0secret:api-key"
    assert head.argv[1].endswith("/secrets/api-key")
