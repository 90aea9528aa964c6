import re
import socket

import pytest

from sparkctl.sim.standins.models import NEMOTRON
from tests.engines import processes
from tests.sim.driving import (
    NCCL,
    Engine,
    chat,
    flare,
    head_address,
    http,
    memory_gib,
    run,
    vllm_arguments,
    vllm_group,
)
from tests.support.waiting import wait_until

pytestmark = pytest.mark.stand_ins


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("flare serve cores/qwen", "unrecognized subcommand"),
        ("flare run cores/qwen --tp 2", "unexpected argument '--tp'"),
        ("flare run cores/qwen --memory-limit=30", "invalid value"),
        ("flare run cores/qwen --memory-limit=28GiB", "memory limit is"),
        ("flare run cores/missing", "cannot access core"),
        ("vllm serve models/small --speculative-config {method:mtp}", "invalid value"),
        ("vllm serve nobody/nothing", "LocalEntryNotFoundError"),
        ("vllm serve models/small --gpu-memory-utilization 0.99", "is less than desired"),
        ("python3 -m sglang.launch_server --model-path models/small --headless", "unrecognized arguments"),
        ("llama-server -m models/small.gguf --no-mmap", "error: invalid argument: --no-mmap"),
        ("gb10_inference --node --port 29500", "src/ptx/"),
    ],
)
def test_a_wrong_command_line_is_refused(pair, command, message):
    assert message in Engine(pair["spark-a"], command).failure()


def test_flare_sizes_its_cache_from_the_reserve_and_releases_its_peer(pair):
    head, peer = flare(pair, 0), flare(pair, 1)
    assert 3_400_000 < int(re.findall(r"(\d+) KV tokens", head.ready().log)[0]) < 3_600_000
    assert "2 rails per peer" in head.log
    assert 28 < memory_gib(head.spark, "MemAvailable") < 32
    assert "simulated" in chat(head.spark, 8000)[1]
    head.process.terminate()
    assert (head.process.wait(20), peer.process.wait(20)) == (0, 0)
    assert memory_gib(peer.spark, "MemAvailable") > 110


def test_flare_silently_loses_a_rail_whose_index_differs(pair):
    pair["spark-b"].inject("gid", index=5, hca="rocep1s0f0")
    head, _ = flare(pair, 0), flare(pair, 1)
    assert "1 rails per peer" in head.ready().log


def test_a_stray_connection_ends_flares_rendezvous(pair):
    def connects():
        with socket.socket() as probe:
            return probe.connect_ex((head_address(pair), 29800)) == 0

    head = flare(pair, 0)
    wait_until(connects)
    assert "failed to fill whole buffer" in head.failure()


@pytest.mark.parametrize(
    ("fault", "options", "message"),
    [
        ("gid", {"index": 6}, "ibv_modify_qp failed with 61 No data available"),
        ("gid-at-start", {"index": 5}, "ibv_modify_qp failed with 22 Invalid argument"),
        ("page-cache", {}, "ibv_reg_mr_iova2 failed with error Cannot allocate memory"),
        ("rail-down", {}, "Failed to initialize any NET plugin"),
        ("cache-refill", {"seconds": 0}, "CUDA error: out of memory"),
        ("race", {}, "unhandled system error"),
    ],
)
def test_the_rank_at_fault_gives_the_cause_and_the_other_an_echo(pair, fault, options, message):
    pair["spark-b"].inject(fault, **options)
    head, worker = vllm_group(pair, NCCL_IB_GID_INDEX="3")
    assert message in worker.failure()
    assert "remote process exited" in head.failure()
    assert message not in head.log


def test_vllm_stays_healthy_and_hangs_when_its_worker_is_dead(pair):
    pair["spark-b"].inject("gid", index=6, hca="rocep1s0f0")
    head, _ = vllm_group(pair, NCCL_IB_GID_INDEX="-1", VLLM_API_KEY="secret")
    assert chat(head.ready().spark, 8000)[0] == 401
    assert chat(head.spark, 8000, key="secret")[0] == 200
    assert 28 < memory_gib(head.spark, "MemAvailable") < 31
    pair["spark-b"].inject("kill-rank")
    assert http(f"http://{head.spark.address}:8000/health")[0] == 200
    with pytest.raises(TimeoutError):
        chat(head.spark, 8000, key="secret", timeout=0.3)


def test_vllm_compiles_once_and_its_server_follows_its_own_worker(pair):
    spark = pair["spark-a"]
    for line in ("Compiling a graph", "Directly load the compiled graph"):
        engine = Engine(spark, "vllm serve models/small", VLLM_CACHE_ROOT=f"{spark.home}/kernels").ready()
        assert line in engine.log
        processes.worker_on(spark).kill()
        assert engine.process.wait(20) == 0
        assert "VllmWorker-0 died unexpectedly (exit code: -9)" in engine.log


def test_a_vllm_that_hangs_in_its_warm_up_repeats_a_line_on_a_timer(pair):
    worker = pair["spark-b"]
    worker.inject("hold-load")
    head, _ = vllm_group(pair, VLLM_RINGBUFFER_WARNING_INTERVAL="1")
    wait_until(worker.running)
    worker.inject("hang-rank")
    worker.fix("hold-load")
    wait_until(lambda: head.log.count("No available shared memory broadcast block") > 1)
    assert "startup complete" not in head.log
    worker.fix()
    head.ready()


@pytest.mark.parametrize(
    ("nodes", "topology", "settings"),
    [
        (3, "mesh", {"NCCL_IB_MERGE_NICS": "0", "NCCL_NET_PLUGIN": "none"}),
        (4, "ring", {"NCCL_ALGO": "Ring", "NCCL_RUNTIME_CONNECT": "1", "NCCL_CUMEM_ENABLE": "1"}),
    ],
)
def test_direct_cables_need_their_own_settings(start_sim, nodes, topology, settings):
    sim = start_sim(nodes, topology=topology)
    logs = [engine.failure() for engine in vllm_group(sim, NCCL_IB_SUBNET_AWARE_ROUTING="1")]
    assert "110 Connection timed out" in logs[0]
    head, *_ = vllm_group(sim, NCCL_IB_SUBNET_AWARE_ROUTING="1", **settings)
    assert chat(head.ready().spark, 8000)[0] == 200


def test_an_sglang_worker_ignores_sigterm_until_rank_zero_stops(pair):
    command = (
        "python3 -m sglang.launch_server --model-path models/small --tp 2 --nnodes 2 --host 0.0.0.0 "
        f"--dist-init-addr {head_address(pair)}:20000 --node-rank"
    )
    head, worker = (Engine(spark, f"{command} {rank}", **NCCL) for rank, spark in enumerate(pair.sparks))
    worker.ready().process.terminate()
    wait_until(lambda: "SIGTERM" in worker.log)
    assert http(f"http://{worker.spark.address}:30000/health")[0] == 200
    assert http(f"http://{head.ready().spark.address}:30000/metrics")[0] == 404
    head.process.terminate()
    assert worker.process.wait(20) == 0


def test_llama_comes_up_alone_unless_its_worker_is_named(pair):
    main, other = pair.sparks
    address = other.fabric_addresses["rocep1s0f0"]
    command = f"llama-server -m models/small.gguf --host {main.address} --rpc {address}:50052"
    assert "invalid device: RPC0" in run(main, f"{command} --device RPC0,CUDA0").stderr
    assert "Failed to connect" in Engine(main, f"{command} --port 8081").ready().log
    Engine(other, f"ggml-rpc-server --host {address} -p 50052 -c").ready()
    head = Engine(main, f"{command} --device RPC0,CUDA0").ready()
    assert chat(main, 8080)[0] == 200
    other.inject("kill-rank")
    with pytest.raises(ConnectionError):
        chat(main, 8080)
    assert "Remote RPC server crashed" in head.failure()


def test_the_engines_that_run_through_command_answer(pair):
    main, other = pair.sparks
    Engine(other, "env -C velo gb10_inference --node --port 29500")
    nodes = f"--tp 2 --nodes {other.fabric_addresses['rocep1s0f0']}:29500"
    commands = {
        9000: f"env -C velo gb10_inference --server --model-dir ../models/small --port 9000 {nodes}",
        8080: f"tensorfold-native serve models/small --host {main.address} --port 8080",
        8355: "mpirun trtllm-llmapi-launch trtllm-serve models/small --tp_size 2 --port 8355",
    }
    for port, command in commands.items():
        Engine(main, command).ready()
        assert chat(main, port)[0] == 200


def test_flare_waits_for_a_silent_rank(start_sim):
    sim = start_sim(3)
    sim["spark-c"].inject("silent")
    flare(sim, 2)
    wait_until(sim["spark-c"].running)
    head, peer = flare(sim, 0), flare(sim, 1)
    wait_until(lambda: "Wait for tensor-parallel hosts" in head.log)
    sim["spark-c"].fix()
    assert "Serving rank 1 of 3" in peer.ready().log


def test_a_held_load_answers_503_and_a_refill_needs_another_drop(pair):
    spark = pair["spark-a"]
    spark.inject("hold-load")
    spark.inject("cache-refill")
    engine = Engine(spark, f"llama-server -m models/small.gguf --host {spark.address}")
    wait_until(lambda: "loading model" in engine.log)
    assert http(f"http://{spark.address}:8080/health")[0] == 503
    spark.fix("hold-load")
    wait_until(lambda: memory_gib(spark, "MemFree") < 1)
    (spark.root / "proc/sys/vm/drop_caches").write_text("3\n")
    assert chat(engine.ready().spark, 8080)[0] == 200


@pytest.mark.parametrize("fault", ["hang-rank", "freeze"])
def test_a_stalled_peer_hangs_completions_until_it_is_fixed(pair, fault):
    head, _ = flare(pair, 0), flare(pair, 1)
    head.ready()
    pair["spark-b"].inject(fault)
    assert http(f"http://{head.spark.address}:8000/health")[0] == 200
    with pytest.raises(TimeoutError):
        chat(head.spark, 8000, timeout=0.3)
    pair["spark-b"].fix(fault)
    assert chat(head.spark, 8000)[0] == 200


def test_a_scripted_line_hits_only_the_next_start(pair):
    spark = pair["spark-a"]
    spark.inject("log", line="something broke", exit=9)
    command = f"vllm serve models/small --host {spark.address}"
    assert Engine(spark, command).failure() == "something broke\n"
    assert spark.record("exit")[-1]["code"] == 9
    Engine(spark, command).ready()
    body = {"prompt": "Hello", "stream": True, "stream_options": {"include_usage": True}}
    *_, usage, done = http(f"http://{spark.address}:8000/v1/completions", body)[1].strip().split("\n\n")
    assert ("completion_tokens" in usage, done) == (True, "data: [DONE]")


def test_the_large_models_fit_with_their_own_settings(pair):
    main, other = pair.sparks
    glm = "--gpu-memory-utilization 0.85 --kv-cache-memory 8589934592 --speculative-config "
    glm += """'{"method":"dflash","model":"incoai/GLM-5.3-Flash-DFlash2"}'"""
    qwen = "--gpu-memory-utilization 0.80 --kv-cache-memory-bytes 25769803776"
    for model, settings in [("nvidia/GLM-5.3-Flash-NVFP4", glm), ("models/qwen38-csf", qwen)]:
        ranks = [
            Engine(spark, f"vllm {vllm_arguments(pair, rank, model)} {settings}", **NCCL)
            for rank, spark in enumerate(pair.sparks)
        ]
        assert memory_gib(ranks[0].ready().spark, "MemAvailable") > 10
        for spark in pair.sparks:
            spark.inject("kill-rank")
    address = other.fabric_addresses["rocep1s0f0"]
    command = f"llama-server -m {NEMOTRON}-00001-of-00006.gguf --host {main.address} -fit off"
    assert "out of memory" in Engine(main, command).failure()
    Engine(other, f"ggml-rpc-server --host {address}").ready()
    Engine(main, f"{command} --rpc {address}:50052 --tensor-split 1,1").ready()
    assert 15 < memory_gib(other, "MemAvailable") < 22
