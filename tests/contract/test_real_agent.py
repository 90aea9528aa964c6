"""What tests/control takes as given, and only the real agent can find out."""

import select
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from sparkctl.node import agent
from sparkctl.node.host import NodeError
from sparkctl.wire import requests as asks
from sparkctl.wire.artifacts import ArtifactQuery
from sparkctl.wire.system import Inspect
from sparkctl.wire.work import ReadWork
from tests.sim.agent import Agent
from tests.support.profiles import IMAGES
from tests.support.waiting import wait_until


def test_a_full_page_cache_is_dropped_with_sudo_and_evicted_without(real):
    drop = asks.DropCaches((ArtifactQuery("model", f"{real.home}/models/small"),))
    real.spark.inject("page-cache")
    dropped = real.ask(drop)
    assert dropped.as_root and dropped.freed > 100 * 2**30

    real.spark.inject("page-cache")
    real.spark.inject("no-sudo")
    evicted = real.ask(drop)
    assert (evicted.method, evicted.files > 0) == ("evict", True)
    assert real.spark.record("evict") and len(real.spark.record("drop_caches")) == 1


def test_a_compiler_among_a_ranks_processes_is_seen(real):
    script = 'cd; cp "$(command -v sleep)" ninja; ./ninja 600 & wait'
    rank = real.agent.start("llm", "/bin/sh", "-c", script)
    wait_until(lambda: real.ask(ReadWork(rank)).compilers == ("ninja",), "the compiler")


def test_a_stop_finds_the_orphan_of_a_rank_that_ignores_sigterm(real):
    real.spark.inject("orphan")
    real.spark.inject("ignore-sigterm")
    idle = real.ask(asks.WatchNode()).memory.available
    rank = real.agent.run(
        "llm",
        "vllm",
        "serve",
        f"{real.home}/models/small",
        "--host",
        real.address,
        "--gpu-memory-utilization",
        "0.5",
    )
    assert real.ask(asks.Stop(rank, 0.1)) == asks.Stopped(gone=True, killed=True)
    assert not real.spark.running()
    assert idle - real.ask(asks.WatchNode()).memory.available < 2**30


def test_a_port_is_seen_to_be_taken_without_a_connection_that_would_count_as_a_rank_joining(real):
    with socket.create_server((real.address, 8002)) as stranger:
        assert [(one.port, one.rank) for one in real.ask(asks.Gather(ports=(8002,))).listeners] == [
            (8002, None)
        ]
        assert select.select([stranger], [], [], 0)[0] == []


def test_a_gpu_is_not_woken_on_a_full_node_and_a_hung_nvidia_smi_hangs_nothing(real):
    real.spark.inject("memory", free=2)
    gpu = real.ask(asks.Gather(inspect=Inspect(open_context=True))).gpu
    assert (gpu.samples[-1].mhz, "under 4 GiB" in gpu.not_woken) == (208, True)

    real.spark.inject("nvidia-smi-hang")
    facts = real.ask(asks.Gather())
    assert facts.gpu.hung and facts.gpu.error and facts.gpu.samples == ()
    assert facts.memory and facts.interfaces


def test_a_second_agent_refuses_what_the_first_has_stopped_and_takes_no_starting_container_for_dead(real):
    other = Agent(real.spark, "other.pyz")
    try:
        assert real.ask(asks.Stop("late-cluste-g1-r0", 0)).gone
        with pytest.raises(NodeError, match="was stopped before it started"):
            other.start("late", "/bin/sleep", "600")

        docker = f"docker run -d --network host --name boxed --entrypoint sleep {IMAGES['vllm']} 600".split()
        with ThreadPoolExecutor(1) as pool:
            start, seen = pool.submit(real.agent.start, "boxed", *docker, container="boxed"), []
            while not start.done():
                seen += other.news().ranks
        assert [rank for rank in (*seen, other.rank(start.result())) if not rank.running] == []
    finally:
        other.close()


def test_no_two_requests_share_a_name():
    assert set(agent.REQUESTS.values()) == agent.HANDLERS.keys()
