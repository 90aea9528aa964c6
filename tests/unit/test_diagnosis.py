"""The log lines here are published ones, from Sparks and from the engines' sources."""

import pytest

from sparkctl.engines.signatures import Cure
from sparkctl.policy.causes import Failure
from sparkctl.policy.diagnosis import Attempts, diagnose
from sparkctl.wire.memory import Memory
from sparkctl.wire.system import Blocked, Incident, KernelLog
from tests.support.facts import GIB, TOTAL, facts, system
from tests.support.logs import STARTED, read_log

ECHO = "RuntimeError: NCCL error: remote process exited or there was a network error"
REGISTER = "NCCL WARN Call to ibv_reg_mr_iova2 failed with error Cannot allocate memory"
TIMED_OUT = (
    "NCCL WARN Call to ibv_modify_qp failed with 110 Connection timed out, on dev rocep1s0f0:1, local GID "
)
OUT_OF_MEMORY = "torch.OutOfMemoryError: CUDA out of memory."
NEVER = None


def verdict(*logs, failure=None, earlier=(), node=None, native=True, engine=None, **attempts):
    """`earlier` are the diagnoses of the attempts before."""
    engine = engine or ("flare" if logs[0] and logs[0][0].startswith("Error: ") else "vllm")
    logs = [read_log(engine, lines, rank, native=native).summary() for rank, lines in enumerate(logs)]
    before = Attempts(
        [one.signature.name for one in earlier], [one.fingerprint for one in earlier], **attempts
    )
    return diagnose(failure or Failure(0, "exited", 1), logs, {"n0": node or facts()}, before)


def test_a_rank_that_has_no_room_to_start_is_sent_to_disk_and_not_to_its_logs():
    found = verdict([], failure=Failure(0, "could not be started: No space left on device"))
    assert found.cure is NEVER and "`sparkctl disk`" in found.advice


def attempts(*logs, **situation):
    """The diagnoses of a launch that fails in one way for as long as it is retried."""
    found = []
    while len(found) < 10 and (not found or found[-1].cure):
        found.append(verdict(*logs, earlier=found, **situation))
        if found[-1].cure is Cure.KERNELS:
            situation["kept_cache"] = False
    return found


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
    assert read_log("vllm", [line]).matches == {}


def test_a_specific_cause_on_any_rank_outranks_the_echoes():
    diagnosis = verdict([ECHO], [ECHO], [OUT_OF_MEMORY, ECHO], ["error: unrecognized arguments: --x"])
    assert (diagnosis.log.rank, diagnosis.cure) == (3, NEVER)
    assert verdict([ECHO], [REGISTER, ECHO]).log.rank == 1


def test_an_echo_is_no_reason_to_retry_a_rank_that_failed_first_for_its_own():
    assert verdict(["ValueError: something new"], [ECHO]).cure is NEVER


KILLED, STALLED = Failure(0, "was killed", -9), Failure(0, "made no progress", stalled=True)
LOADED = "(Worker pid=7) INFO 09-14 10:01:40 [model_runner.py:431] Model loading took 60.8 GiB memory"


@pytest.mark.parametrize(
    ("logs", "situation", "cures"),
    [
        ([[OUT_OF_MEMORY]], {}, [Cure.MEMORY, NEVER]),
        ([[]], {"failure": KILLED}, [Cure.RETRY, NEVER]),
        ([[ECHO], []], {}, [Cure.RETRY, Cure.RETRY, NEVER]),
        ([[], []], {"failure": STALLED}, [Cure.RETRY, NEVER]),
        ([[], []], {"failure": STALLED, "kept_cache": True}, [Cure.RETRY, NEVER]),
        ([[LOADED], [LOADED]], {"failure": STALLED}, [Cure.RETRY, NEVER]),
        ([[LOADED], [LOADED]], {"failure": STALLED, "kept_cache": True}, [Cure.RETRY, Cure.KERNELS, NEVER]),
    ],
)
def test_a_fault_that_repeats_is_no_race(logs, situation, cures):
    assert [one.cure for one in attempts(*logs, **situation)] == cures


def test_a_stall_in_another_place_is_tried_again():
    first = verdict([], [], failure=STALLED)
    assert verdict([LOADED], [LOADED], failure=STALLED, earlier=[first]).cure is Cure.RETRY
    assert (
        "2 times, so it is not a passing fault" in verdict([], [], failure=STALLED, earlier=[first]).summary
    )


@pytest.mark.parametrize(("when", "is_named"), [(STARTED + 40, True), (STARTED - 40, False)])
def test_the_kernels_own_kill_is_named_if_it_came_during_this_start(when, is_named):
    kill = Incident("oom-kill", "Out of memory: Killed process 281 (VLLM::Worker_TP)", when)
    node = facts(system=system(kernel_log=KernelLog((kill,))))
    assert ("Killed process 281" in verdict([], failure=KILLED, node=node).summary) == is_named


@pytest.mark.parametrize(
    ("dropped_at", "log", "cures", "is_named"),
    [
        (STARTED + 1, [], [NEVER], True),
        (STARTED - 600, [], [Cure.RETRY, NEVER], True),
        (STARTED + 1, [LOADED], [Cure.RETRY, NEVER], False),
    ],
)
def test_ranks_that_never_met_name_the_firewall(dropped_at, log, cures, is_named):
    dropped = Blocked(firewall="ufw", interface="enp1s0f0np0", source="10.0.0.2", port=29521, time=dropped_at)
    node = facts(system=system(firewall="ufw", kernel_log=KernelLog(blocked=(dropped,))))

    found = attempts(log, [], failure=STALLED, node=node, rendezvous_port=29521)

    assert [one.cure for one in found] == cures
    assert ("ufw allow in on enp1s0f0np0" in found[-1].advice) == is_named


def test_the_three_causes_of_a_failed_registration_are_told_apart():
    kernel = facts(memory=Memory(TOTAL, 100 * GIB, 100 * GIB, cma_total=0, cma_free=940604 * 1024))
    assert "kho=off" in verdict([REGISTER], node=kernel).advice
    limited = facts(memlock=8 << 20)
    assert "memlock limit, which is 8 MiB" in verdict([REGISTER], node=limited).advice
    assert verdict([REGISTER], node=limited, earlier=[verdict([REGISTER])]).cure is NEVER
    assert verdict([REGISTER], node=limited, earlier=[verdict([REGISTER])], native=False).cure is Cure.CACHES


def test_a_rank_that_stalls_on_its_own_is_not_sent_to_look_for_a_firewall():
    assert "timeouts.stall" in attempts([], failure=STALLED)[-1].advice
    assert "firewall" in attempts([], [], failure=STALLED)[-1].advice
