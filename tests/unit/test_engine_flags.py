"""The owner's own flags, by any of their names, and what sparkctl derives, foretells and doubts beside them."""

import random
import shlex

import pytest

from sparkctl.checks.input import CheckInput
from sparkctl.checks.parallel import check_parallel
from sparkctl.config.cluster import Cluster
from sparkctl.engines.names import sglang, vllm
from sparkctl.errors import ConfigError
from sparkctl.plan.needs import needs_of
from sparkctl.plan.ranks import plan_group
from sparkctl.plan.stores import model_stores
from sparkctl.plan.warnings import profile_warnings
from sparkctl.wire.artifacts import Artifact
from sparkctl.wire.memory import Memory
from tests.support.facts import GIB, TOTAL, facts

NODES = ("spark-a", "spark-b", "spark-c", "spark-d")
IDLE = Memory(TOTAL, 115 * GIB, 115 * GIB)
SMALL = Memory(60 * GIB, 52 * GIB, 52 * GIB)
WITH_CMA = Memory(TOTAL, 106 * GIB, 106 * GIB, withheld=9 * GIB)


@pytest.fixture
def release(release_of):
    return lambda settings: release_of(f"vars: {{f: 0.9}}\nworkloads: {{llm: {{model: ~/m, {settings}}}}}")


def head_of(release, **changes):
    nodes = {name: facts(number, **changes) for number, name in enumerate(NODES, 1)}
    return plan_group(release.groups()[0], nodes, "cluster", 1)[0]


@pytest.mark.parametrize(
    ("option", "args", "value"),
    [
        (vllm.FRACTION, "--device-memory-utilization 0.97", "0.97"),
        (vllm.FRACTION, "--gpu_memory_util=0.5", "0.5"),
        (vllm.FRACTION, "--gpu-memory-utilization 0.1 --device-mem 0.2", "0.2"),
        (vllm.FRACTION, "--gpu-memory-utilization-gb 60 --device cuda", None),
        (vllm.KV_BYTES, "--kv-cache-memory 1G", "1G"),
        (vllm.KV_BYTES, "--kv-cache-dtype fp8", None),
        (vllm.DATA, "--data-parallel-size-local 1", None),
        (vllm.CONFIG, "--config-format hf", None),
        (vllm.RANK, "-r 1", "1"),
        (sglang.TENSOR, "--tp 2", "2"),
        (sglang.TENSOR, "--tensor-parallel 2", "2"),
        (sglang.FRACTION, "--mem-fraction 0.7", "0.7"),
        (sglang.MEETING, "--nccl-init-addr a:1", "a:1"),
    ],
)
def test_a_flag_is_found_by_each_name_that_its_engine_takes(option, args, value):
    assert option.given(args.split()) == value


@pytest.mark.parametrize(
    ("settings", "present", "absent"),
    [
        ("engine: vllm, args: --device-memory-utilization 0.7", "", "--gpu-memory-utilization"),
        ("engine: vllm, args: --gpu-memory-utilization-gb 60", "", "--gpu-memory-utilization "),
        ("engine: vllm, nodes: 2, args: --pipeline-parallel-size 1", "--tensor-parallel-size 2", "@"),
        ("engine: vllm, nodes: 4, args: -pp 2", "--tensor-parallel-size 2", "@"),
        ("engine: vllm, nodes: 4, args: -pcp 2 -dp 2", "", "--tensor-parallel-size"),
        ("engine: sglang, nodes: 4, args: --pp-size 2", "--tp-size 2", "@"),
        ("engine: sglang, nodes: 2, args: --tp 2 --mem-frac 0.7", "", "--tp-size --mem-fraction-static"),
        ("engine: llama.cpp, memory: {reserve: 1G}", "-ngl 999 --fit on --fit-target 9216", "@"),
        ("engine: llama.cpp, memory: {reserve: 1G}, args: -cram 0", "--fit-target 1024", "@"),
        ("engine: llama.cpp, memory: {reserve: 1G}, args: -c 4096", "-ngl 999", "--fit"),
        ("engine: llama.cpp, memory: {reserve: 1G}, env: {LLAMA_ARG_CTX_SIZE: 9}", "-ngl 999", "--fit"),
        ("engine: llama.cpp, memory: {reserve: 1G}, env: {LLAMA_ARG_N_GPU_LAYERS: 9}", "--fit on", "-ngl"),
        ("engine: llama.cpp", "", "-ngl --fit"),
    ],
)
def test_what_is_derived_beside_the_owners_flags(release, settings, present, absent):
    argv = head_of(release(settings)).argv
    assert present in shlex.join(argv)
    assert set(absent.split()).isdisjoint(argv)


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ("engine: vllm, args: -tp two", '--tensor-parallel-size "two"; it takes a whole number'),
        ("engine: vllm, args: --gpu-memory-utilization 80", "a fraction such as 0.8"),
        ("engine: vllm, args: [--gpu-memory-utilization, 0,8]", "a fraction such as 0.8"),
        ("engine: sglang, args: '--mem-fraction-static 0,8'", "a fraction such as 0.8"),
        ("engine: sglang, args: --pp-size 0", "a whole number"),
    ],
)
def test_a_size_or_fraction_that_the_engine_would_refuse_is_refused_first(release, settings, complaint):
    with pytest.raises(ConfigError, match=complaint):
        release(settings)


def test_a_size_or_fraction_may_be_a_placeholder(release):
    args = '[-tp, "${world_size}", --gpu-mem, "${vars.f}", --hf-overrides, {a: {b: "${rank}"}}]'
    assert "-tp 1 --gpu-mem 0.9" in shlex.join(head_of(release(f"engine: vllm, args: {args}")).argv)


def test_an_abbreviated_port_is_the_one_that_is_probed(release):
    assert release("engine: vllm, args: --por 9111").workloads[0].port == 9111


@pytest.mark.parametrize("engine", ["vllm", "sglang"])
def test_a_group_is_refused_exactly_when_its_sizes_miss_its_nodes(release, engine):
    dice = random.Random(7)
    for _ in range(40):
        size, stages = dice.randint(2, 4), dice.randint(1, 4)
        tensor = dice.choice([None, *range(1, size + 1)])
        args = f"--pipeline-parallel-size {stages}" + f" --tensor-parallel-size {tensor}" * bool(tensor)
        placed = release(f"engine: {engine}, nodes: {size}, args: {args}")
        survey = CheckInput("cluster", list(placed.nodes.values()), {}, groups=placed.groups())
        fits = tensor * stages == size if tensor else size % stages == 0
        assert [result.level for result in check_parallel(survey)] == ["fail"] * (not fits), (size, args)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ("engine: vllm, args: --disable-log-stats", "cannot count open requests"),
        (
            "engine: vllm, command: vllm serve m --gpu-mem 0.5 --disable_log_stats",
            "cannot count open requests",
        ),
        ("engine: vllm, command: {shell: exec vllm serve m}", "takes 92%"),
        ("engine: vllm, args: --uds /tmp/s", "off plain HTTP"),
        ("engine: vllm, nodes: 2, args: --config a.yaml -tp 1", "its own flags outrank that file"),
        ("engine: vllm, args: --config=a.yaml", "a.yaml is not read"),
        ("engine: vllm, args: -tp 2", "takes 2 GPUs, and its node has 1"),
        ("engine: vllm, nodes: 2, backend: ray, args: -tp 1", "takes 1 GPU, and its 2 nodes have 2"),
        ("engine: sglang, args: --config a.yaml", "its own flags outrank that file"),
        ("engine: sglang, nodes: 2, args: --dp 2", "tensor size 2 x --dp-size 2 takes 4 GPUs"),
        ("engine: sglang, command: python3 -m sglang.launch_server --model m", "gives no --enable-metrics"),
        ("engine: llama.cpp, command: /opt/llama-server -m m", "gives no --metrics"),
        ("engine: llama.cpp, args: --cache-ram -1", "grow until the memory guard"),
        ("engine: flare, args: --prefix-cache-drain-on-shutdown 2m", "may outlast the 60s"),
        ("engine: flare, args: --prefix-cache-drain-on-shutdown 2m, timeouts: {stop: 3m}", None),
        ("engine: vllm, nodes: 4, args: -pp 2 --config-format hf", None),
        ("engine: sglang, nodes: 2, args: --dp 2 --enable-dp-attention", None),
        ("engine: sglang, command: [run]", None),
    ],
)
def test_what_is_doubted(release, settings, expected):
    found = profile_warnings(release(settings), Cluster.model_validate({"nodes": list(NODES)}))
    assert [expected in doubt for doubt in found] == [True] * bool(expected), found


def test_flare_is_told_which_core_of_a_named_model_to_take(release_of):
    named = release_of("workloads: {llm: {engine: flare, nodes: 2, model: org/name, args: [--offline]}}")
    (doubt,) = profile_warnings(named, Cluster.model_validate({"nodes": list(NODES)}))
    assert "--tensor-parallel 2" in doubt


@pytest.mark.parametrize(
    ("settings", "memory", "gib"),
    [
        ("engine: vllm", IDLE, 8),
        ("engine: vllm", SMALL, 5),
        ("engine: vllm, memory: {reserve: 28G}, args: --device-memory-utilization 0.89", IDLE, 0.7),
        ("engine: vllm, args: --gpu-memory-utilization-gb 108", IDLE, 1),
        ("engine: vllm, command: 'vllm serve m --gpu-mem ${vars.f}'", IDLE, -0.5),
        ("engine: vllm, command: {shell: 'vllm serve m --gpu-memory-utilization=\"0.9\"; echo'}", IDLE, -0.5),
        ("engine: vllm, args: --gpu-memory-utilization 0.9 --kv-cache-memory 1G", IDLE, None),
        ("engine: vllm, command: [run]", IDLE, None),
        ("engine: sglang, args: --mem-fraction-static 0.9", IDLE, 9.5),
        ("engine: sglang, args: --mem-fraction-static 0.9", WITH_CMA, 0.5),
        ("engine: sglang, args: --mem-fraction-static 0.9 --context-length 1048576", IDLE, -2.5),
        ("engine: sglang, args: --mem-fraction-static 0.9 --max-total-tokens 9", IDLE, None),
        ("engine: flare, args: --memory-limit=-1G", IDLE, 3),
        ("engine: flare, args: --memory-limit 90GiB", IDLE, 25),
        ("engine: llama.cpp, memory: {reserve: 9G}", IDLE, None),
    ],
)
def test_what_is_left_after_the_load(release, settings, memory, gib):
    (placed,) = release(settings).workloads
    left = placed.engine.left_after_load(placed.of_rank(0), memory, placed.vars)
    assert (left and round(left / GIB, 1)) == gib


@pytest.mark.parametrize(
    ("settings", "memory", "last"),
    [
        ("engine: sglang", SMALL, "0.76"),
        ("engine: sglang, memory: {reserve: 28G}", WITH_CMA, "0.55"),
        ("engine: flare, memory: {reserve: 28G}", WITH_CMA, "--memory-limit=-37GiB"),
        ("engine: llama.cpp, memory: {reserve: 1G}", WITH_CMA, "18432"),
    ],
)
def test_the_reserve_holds_on_a_small_node_and_beside_cma_pages(release, settings, memory, last):
    assert head_of(release(settings), memory=memory).argv[-1] == last


@pytest.mark.parametrize(("size", "cache"), [("10G", 10 * GIB), ("1.5g", 15 * 10**8), ("4096", 4096)])
def test_a_pinned_cache_is_counted_as_vllm_reads_its_size(release, size, cache):
    (placed,) = release(f"engine: vllm, args: --kv-cache-memory {size}").workloads
    assert placed.engine.beside_weights(placed.settings) == cache + 6 * GIB


def test_a_fraction_must_fit_after_what_vllm_takes_to_start(release):
    (placed,) = release("engine: vllm, args: --gpu-memory-utilization 0.94 --kv-cache-memory 1G").workloads
    assert "asks for 114.4 GiB" in placed.engine.memory_problem(placed.settings, {"spark-a": IDLE})[1]


@pytest.mark.parametrize("engine", ["vllm", "sglang"])
@pytest.mark.parametrize(
    ("own", "in_image", "jobs"),
    [
        ("{}", (), "2"),
        ("{MAX_JOBS: 9}", (), "9"),
        ("{}", ("MAX_JOBS=4",), None),
        ("{}", ("MAX_JOBS=16",), "2"),
    ],
)
def test_compilers_are_capped(release, engine, own, in_image, jobs):
    placed = release(f"engine: {engine}, build: {{image: i}}, env: {own}")
    image = needs_of(placed.workloads[0], 0, facts().login).build
    env = head_of(placed, artifacts={image.key: Artifact("id", env=in_image)}).env
    assert (env.get("MAX_JOBS"), env["FLASHINFER_NVCC_THREADS"]) == (jobs, "1")


def test_a_longer_timeout_changes_nothing_that_keys_vllms_compile_cache(release):
    first, second = (
        head_of(release(f"engine: vllm, nodes: 2, backend: ray, timeouts: {{start: {time}}}"))
        for time in ("1h", "2h")
    )
    assert (first.env, first.spec.argv) == (second.env, second.spec.argv)
    assert "mktemp" not in shlex.join(first.spec.argv)


def test_flare_gets_a_minute_to_stop_without_becoming_another_workload(release):
    (usual,), (hasty,) = (
        release(f"engine: flare{more}").workloads for more in ("", ", timeouts: {stop: 30s}")
    )
    assert (usual.settings.timeouts.stop, hasty.settings.timeouts.stop) == (60, 30)
    assert usual.identity == hasty.identity


@pytest.mark.parametrize(
    ("own", "installed", "env", "models"),
    [
        (False, True, "{}", "/usr/share/ollama/.ollama/models"),
        (True, True, "{}", None),
        (False, False, "{}", None),
        (False, True, "{OLLAMA_MODELS: /data}", "/data"),
    ],
)
def test_ollama_finds_the_installed_services_models(release_of, own, installed, env, models):
    placed = release_of(f"workloads: {{it: {{engine: ollama, env: {env}}}}}")
    needs = model_stores(placed.workloads[0], facts().login)
    found = {need.key: Artifact(need.name) for need, has in zip(needs, (own, installed), strict=True) if has}
    assert head_of(placed, artifacts=found).env.get("OLLAMA_MODELS") == models


@pytest.mark.parametrize(
    ("docker", "is_kept"),
    [("{}", True), ("{mounts: ['~/m:/root/.ollama/models']}", False), ("{args: -v o:/root/.ollama}", False)],
)
def test_what_ollama_pulls_outlives_its_container(release_of, docker, is_kept):
    placed = release_of(f"workloads: {{it: {{engine: ollama, build: {{image: i}}, docker: {docker}}}}}")
    assert ("ollama:/root/.ollama" in head_of(placed).spec.argv) == is_kept
