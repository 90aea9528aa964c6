"""The log lines here are published ones, from Sparks and from the engines' sources."""

import pytest

from sparkctl.engines import ENGINES
from sparkctl.engines.signatures import Cure, recognise
from sparkctl.policy.diagnosis import Failure, RankStory, diagnose
from sparkctl.wire.memory import Memory
from tests.support.facts import GIB, TOTAL, facts

ECHO = "RuntimeError: NCCL error: remote process exited or there was a network error"
REGISTER = "NCCL WARN Call to ibv_reg_mr_iova2 failed with error Cannot allocate memory"
TIMED_OUT = (
    "NCCL WARN Call to ibv_modify_qp failed with 110 Connection timed out, on dev rocep1s0f0:1, local GID "
)
OUT_OF_MEMORY = "torch.OutOfMemoryError: CUDA out of memory."
NEVER = None


def verdict(*logs, failure=None, earlier=(), node=None, native=True):
    signatures = [signature for engine in ENGINES.values() for signature in engine.signatures]
    stories = [
        RankStory(
            rank,
            f"n{rank}",
            tuple((s, line) for line in lines if (s := recognise(line, signatures))),
            (),
            native,
        )
        for rank, lines in enumerate(logs)
    ]
    return diagnose(failure or Failure(0, "exited", 1), stories, {"n0": node or facts()}, earlier)


@pytest.mark.parametrize(
    ("line", "cure"),
    [
        (ECHO, Cure.RETRY),
        ("NCCL error: unhandled system error (run with NCCL_DEBUG=INFO for details)", Cure.RETRY),
        ("NCCL WARN socketProgress: Connection closed by remote peer", Cure.RETRY),
        ("NCCL WARN Call to ibv_modify_qp failed with 61 No data available, on dev rocep1s0f0:1", Cure.GIDS),
        ("NCCL WARN Call to ibv_modify_qp failed with 22 Invalid argument, on dev rocep1s0f1:1", Cure.GIDS),
        ("NCCL WARN Call to ibv_modify_qp failed with error No data available", Cure.GIDS),
        (TIMED_OUT + "::ffff:192.168.102.1, remote GID ::ffff:192.168.104.1", NEVER),
        (TIMED_OUT + "::ffff:10.0.0.1, remote GID ::ffff:10.0.0.2", Cure.RETRY),
        ("NET/IB: Got completion from peer 10.0.0.2 with status=IBV_WC_RETRY_EXC_ERR(12)", Cure.PING),
        ("NET/IB : Got completion from peer 10.0.0.2 with error 12, opcode 0", Cure.PING),
        (REGISTER, Cure.CACHES),
        ("NCCL WARN Failed to initialize any NET plugin", NEVER),
        ("Gloo connectFullMesh failed with [tcp/pair.cc] Connection refused, remote=[127.0.0.1]:1", NEVER),
        (
            "Gloo connectFullMesh failed with [tcp/pair.cc] Connection refused, remote=[10.0.0.2]:1",
            Cure.RETRY,
        ),
        ("RuntimeError: Unable to find address for: eth0", NEVER),
        ("DistStoreError: Timed out after 601 seconds waiting for clients. 1/2 clients joined.", Cure.RETRY),
        ("name: EADDRINUSE, message: address already in use", Cure.LEFTOVERS),
        ("    self._semlock = _multiprocessing.SemLock._rebuild(*state)", NEVER),
        (
            "Free memory on device (8.88/121.69 GiB) on startup is less than desired GPU memory utilization",
            Cure.MEMORY,
        ),
        (OUT_OF_MEMORY, Cure.MEMORY),
        ("AssertionError: Error in memory profiling. Initial free memory 22.02 GiB", Cure.MEMORY),
        ("ValueError: No available memory for the cache blocks", Cure.CACHES),
        ("The memory capacity is unbalanced. Some GPUs may be occupied by other processes.", Cure.MEMORY),
        ("ray.exceptions.OutOfMemoryError: 1 worker(s) were killed", NEVER),
        ("Error 803: system has unsupported display driver / cuda driver combination", NEVER),
        ("nvidia-container-cli: requirement error: unsatisfied condition: cuda>=13.3", NEVER),
        ("no kernel image is available for execution on the device", NEVER),
        ("Error while deserializing header: incomplete metadata, file not fully covered", NEVER),
        ("LocalEntryNotFoundError: Cannot find an appropriate cached snapshot", NEVER),
        ("error: invalid argument: --no-mmap", NEVER),
        ("Error: timed out waiting for serving ranks", Cure.RETRY),
        ("Error: tensor-parallel peer disconnected", Cure.RETRY),
        ("Error: unattended first use requires --dangerously-approve-key", NEVER),
        ("Error: no active RDMA device has a RoCEv2 IPv4 GID", NEVER),
    ],
)
def test_each_signature_has_its_class(line, cure):
    diagnosis = verdict([line])
    assert diagnosis.signature.cause
    assert diagnosis.cure is cure


@pytest.mark.parametrize(
    "line",
    [
        "Free memory on device (110.34/121.69 GiB) on startup. Desired GPU memory utilization is (0.87, 105.87 GiB).",
        "NCCL INFO Call to ibv_modify_qp failed with 110 Connection timed out, retrying 1/35 after 100 msec of sleep",
        "NET/Plugin: Could not find: libnccl-net.so",
        "NET/IB : Failed to open mlx5dv symbols",
        "dlvsym failed on mlx5dv_reg_dmabuf_mr",
        "GPU Direct RDMA Disabled for HCA 0 'rocep1s0f1'",
        "NET/IB : rocep1s0f0:1 GID table changed",
        "No available shared memory broadcast block found in 60 seconds",
        "Failed to get GPU memory capacity from nvidia-smi. Falling back to torch.cuda.mem_get_info().",
        "Ignore import error when loading sglang.srt.models.x: CUDA driver version is insufficient",
        "NOTE: CUDA Forward Compatibility mode ENABLED.",
        'Failed to check the "should dump" flag on TCPStore, with error: Failed to recv, got 0 bytes.',
        "Engine core initialization failed. See root cause above.",
    ],
)
def test_a_look_alike_means_nothing(line):
    assert recognise(line) is None


def test_a_specific_cause_on_any_rank_outranks_the_echoes():
    diagnosis = verdict([ECHO], [ECHO], [OUT_OF_MEMORY, ECHO], ["error: unrecognized arguments: --x"])
    assert (diagnosis.story.rank, diagnosis.cure) == (3, NEVER)
    assert verdict([ECHO], [REGISTER, ECHO]).story.rank == 1


def test_an_echo_is_no_reason_to_retry_a_rank_that_failed_first_for_its_own():
    assert verdict(["ValueError: something new"], [ECHO]).cure is NEVER


def test_some_cures_are_tried_once():
    assert verdict([OUT_OF_MEMORY], earlier=["cuda-memory"]).cure is NEVER
    assert verdict([ECHO], earlier=["nccl"]).cure is Cure.RETRY
    killed = Failure(0, "was killed", -9)
    assert [verdict([], failure=killed, earlier=earlier).cure for earlier in ([], ["killed"])] == [
        Cure.RETRY,
        NEVER,
    ]


def test_the_three_causes_of_a_failed_registration_are_told_apart():
    kernel = facts(memory=Memory(TOTAL, 100 * GIB, 100 * GIB, cma_total=0, cma_free=940604 * 1024))
    assert "kho=off" in verdict([REGISTER], node=kernel).advice
    limited = facts(memlock=8 << 20)
    assert "memlock limit, which is 8 MiB" in verdict([REGISTER], node=limited).advice
    assert verdict([REGISTER], node=limited, earlier=["register"]).cure is NEVER
    assert verdict([REGISTER], node=limited, earlier=["register"], native=False).cure is Cure.CACHES
