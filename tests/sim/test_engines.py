import re
import socket

import pytest

from tests.sim.driving import (
    NCCL,
    Engine,
    chat,
    flare,
    head_address,
    http,
    memory_gib,
    run,
    vllm_group,
    wait_for,
)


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
    wait_for(connects)
    assert "rendezvous failed" in head.failure()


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
    wait_for(lambda: "SIGTERM" in worker.log)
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
