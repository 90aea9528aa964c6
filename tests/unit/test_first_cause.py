"""An incident's first cause, from evidence alone."""

import dataclasses
import itertools
from pathlib import Path

import pytest

from sparkctl.policy import lead_up
from sparkctl.policy.incidents import explain
from sparkctl.policy.last_words import Words, last_words
from sparkctl.store.history.records import Evidence, NodeEvidence, RankEvidence
from sparkctl.units import GIB
from sparkctl.wire.recording import Entry, KernelLine, MemoryReading, ProcessSize

NOW = 10_000.0
CAPTURED = Path(__file__).parents[1] / "fixtures/logs/captured"
PEER_LOST = "RuntimeError: NCCL error: remote process exited or there was a network error"
ON_THE_RAIL = "NCCL WARN NET/IB: Got completion from peer 10.0.0.2<41234> with status=12 opcode=0"
WORKER_DIED = "Worker proc VllmWorker-1 died unexpectedly (exit code: {}), shutting down executor."
# vLLM can see the death before the worker's exit code is there to read.
NO_CODE_YET = WORKER_DIED.format(None)
OWN_ERROR = "RuntimeError: CUDA error: an illegal memory access was encountered"
OOM = KernelLine(NOW - 2, "oom-kill", "Out of memory: Killed process 4242 (python3)")


def xid(number, ago=2):
    return KernelLine(NOW - ago, "xid", f"NVRM: Xid (PCI:000f:01:00): {number}", number)


def ended(code, *lines, ago=1.0, **more):
    return {"ending": f"ended with {code}", "exit_code": code, "ended": NOW - ago, "lines": lines, **more}


ALIVE, ECHO, KILLED = {}, ended(1, PEER_LOST, ago=1.5), ended(-9)
LOST = {"ending": "was lost in a reboot"}
SILENT = {"silent": "no answer", "last_heard": NOW - 15}
HUNG = "it hangs"


def booted(silent_for, clean):
    return {"booted": NOW + 40, "last_heard": NOW + 40 - silent_for, "shut_down": clean}


# Rank a and its node, rank b and its node, a hang, and then the cause and the node to blame.
TABLE = {
    "a kill, whose echo is noted first": (ECHO, {}, KILLED, {}, None, "exit", "b"),
    "vLLM's head leaves with code 0": (
        ended(0),
        {},
        {"lines": (WORKER_DIED.format(-9),)},
        {},
        None,
        "exit",
        "b",
    ),
    "a worker crashes": (ECHO, {}, ended(0, WORKER_DIED.format(-11)), {}, None, "exit", "b"),
    "a worker's parent outlives the head": (ECHO, {}, {"lines": (NO_CODE_YET,)}, {}, None, "exit", "b"),
    "the same, by the kernel": (
        ECHO,
        {},
        {"lines": (NO_CODE_YET,)},
        {"kernel": (OOM,)},
        None,
        "oom-kill",
        "b",
    ),
    "a worker follows an error": (ended(1, OWN_ERROR), {}, {"lines": (NO_CODE_YET,)}, {}, None, "exit", "a"),
    "an error of its own": (ended(1, OWN_ERROR), {}, ECHO, {}, None, "exit", "a"),
    "two errors, the earlier first": (
        ended(1, OWN_ERROR),
        {},
        ended(1, OWN_ERROR, ago=3),
        {},
        None,
        "exit",
        "b",
    ),
    "SGLang kills itself after an error": (ended(-9, OWN_ERROR), {}, ended(3, ago=2), {}, None, "exit", "b"),
    "only an echo": (ECHO, {}, ALIVE, {}, None, "unknown", None),
    "the guard outranks the kernel": (
        ECHO,
        {},
        ended(-9, evicted=True),
        {"kernel": (OOM,)},
        None,
        "guard",
        "b",
    ),
    "the kernel's kill": (ECHO, {}, KILLED, {"kernel": (xid(31), OOM)}, None, "oom-kill", "b"),
    "a container's kill": (ECHO, {}, ended(137), {"kernel": (OOM,)}, None, "oom-kill", "b"),
    "a bystander's kill elsewhere": (KILLED, {}, ECHO, {"kernel": (OOM,)}, None, "exit", "a"),
    "a bystander's kill beside an error": (
        ECHO,
        {},
        ended(1, OWN_ERROR),
        {"kernel": (OOM,)},
        None,
        "exit",
        "b",
    ),
    "a kill of long ago": (
        ECHO,
        {},
        KILLED,
        {"kernel": (dataclasses.replace(OOM, time=5000),)},
        None,
        "exit",
        "b",
    ),
    "a GPU's fault": (ECHO, {}, ended(1, OWN_ERROR), {"kernel": (xid(31),)}, None, "gpu-fault", "b"),
    "the Xid that follows a kill": (ECHO, {}, KILLED, {"kernel": (xid(45),)}, None, "exit", "b"),
    "another program's Xid": (ended(1, OWN_ERROR), {}, ECHO, {"kernel": (xid(13),)}, None, "exit", "a"),
    "hung firmware": (ALIVE, {}, ALIVE, {"kernel": (xid(119, 500),)}, HUNG, "gpu-fault", "b"),
    "hung firmware and a timeout": (
        ended(1, OWN_ERROR),
        {},
        ALIVE,
        {"kernel": (xid(119),)},
        None,
        "gpu-fault",
        "b",
    ),
    "a deadlock": (ALIVE, {}, ALIVE, {}, HUNG, "hang", None),
    "a stopped worker": (
        ended(1, OWN_ERROR),
        {},
        ALIVE,
        {"stopped": (ProcessSize(7, "w", 0, 0, "llm"),)},
        None,
        "hang",
        "b",
    ),
    "a lost rail": (ECHO, {}, ECHO, {"lost_rails": ("rocep1s0f0",)}, None, "rail", "b"),
    "a kill beside a lost rail": (KILLED, {}, ECHO, {"lost_rails": ("rocep1s0f0",)}, None, "exit", "a"),
    "lost packets": (ended(1, ON_THE_RAIL), {}, ALIVE, {}, None, "rail", "a"),
    "lost packets, to a dead peer": (ended(1, ON_THE_RAIL, ago=2), {}, KILLED, {}, None, "exit", "b"),
    "a silent node": (ended(1, OWN_ERROR), {}, ALIVE, SILENT, None, "freeze", "b"),
    "a kill beside a silent node": (KILLED, {}, ALIVE, SILENT, None, "exit", "a"),
    "an error before the silence": (ended(1, OWN_ERROR, ago=30), {}, ALIVE, SILENT, None, "exit", "a"),
    "a node that stood still": (
        ECHO,
        {},
        ALIVE,
        {"last_heard": NOW - 30, "stood_still": 50},
        None,
        "freeze",
        "b",
    ),
    "a freeze, and its peer's rail": (
        ECHO,
        {"lost_rails": ("r",)},
        LOST,
        booted(300, False),
        None,
        "freeze",
        "b",
    ),
    "a restart": (ECHO, {}, LOST, booted(2, False), None, "reboot", "b"),
    "a shutdown": (ECHO, {}, ended(-15, ago=9), booted(45, True), None, "reboot", "b"),
    "a crash, and then a shutdown": (
        ECHO,
        {},
        ended(1, OWN_ERROR, ago=60),
        booted(45, True),
        None,
        "exit",
        "b",
    ),
}


def evidence_of(order, a, node_a, b, node_b, hung):
    ranks, nodes = {"a": a, "b": b}, {"a": node_a, "b": node_b}
    return Evidence(
        "vllm",
        1000.0,
        NOW,
        tuple(RankEvidence(number, name, **ranks.get(name, ALIVE)) for number, name in enumerate(order)),
        tuple(NodeEvidence(name, **nodes.get(name, {})) for name in order),
        hung,
        hung and NOW - 300,
    )


@pytest.mark.parametrize("name", TABLE)
def test_the_first_cause_and_its_node_whichever_rank_runs_there(name):
    *seen, cause, node = TABLE[name]
    for order in ("ab", "ba", *itertools.permutations("abc")):
        found = explain(evidence_of(order, *seen), "llm")
        assert (found.cause, found.node) == (cause, node), found.summary
        ours = found.summary.replace(NO_CODE_YET, "")
        assert found.advice and found.time <= NOW and "None" not in ours and "\n" not in ours
        assert node or found.unknown, "it says so when it does not know"


def test_where_nothing_has_failed_there_is_no_incident():
    assert (
        explain(evidence_of("ab", ALIVE, {"kernel": (OOM,)}, ALIVE, {"lost_rails": ("r",)}, None), "llm")
        is None
    )


def test_the_kernel_is_cleared_only_if_its_log_could_be_read():
    readable, hidden = (
        explain(evidence_of("ab", ALIVE, {}, KILLED, node, None), "llm").unknown
        for node in ({}, {"kernel_error": "no access"})
    )
    assert readable == ("who killed it; it was neither the guard nor the kernel",)
    assert hidden[0] == "who killed it" and "no access" in hidden[1]


def test_an_error_that_the_server_outlived_is_not_its_last_word():
    healthy = (CAPTURED / "healthy-two-node.rank0.log").read_text().splitlines()
    assert last_words("vllm", healthy).kind is Words.NONE
    assert last_words("vllm", [*healthy, OWN_ERROR]).kind is Words.OWN_ERROR
    served = ['INFO:     10.0.0.9:5120 - "POST /v1/chat/completions HTTP/1.1" 200 OK'] * 20
    assert last_words("vllm", [*healthy, OWN_ERROR, *served]).kind is Words.NONE


def test_the_process_that_grew_is_neither_the_largest_nor_one_that_had_ended_and_the_chart_keeps_the_dip():
    def entry(second, available, *processes):
        return Entry(second, float(second), MemoryReading(available * GIB, 0, 0, None, processes))

    def model(gib):
        return ProcessSize(1, "vllm", gib * GIB, gib * GIB, "llm")

    entries = [entry(second, 100 - second, model(second)) for second in range(70)]
    entries += [entry(second, 30, model(70)) for second in range(70, 590)]
    entries[550] = entry(550, 29, model(70), ProcessSize(3, "came-and-went", 29 * GIB, 29 * GIB, ""))
    entries += [
        entry(
            590 + n,
            27 - 3 * n,
            model(70),
            ProcessSize(2, "python", (3 + 3 * n) * GIB, 3 * GIB, "" if n else None),
        )
        for n in range(9)
    ]
    entries += [entry(599, 95), entry(600, 95)]
    for kept in (entries, lead_up.thinned(entries)):
        grew = lead_up.growth(kept, 70, 597.5)
        assert (grew.name, grew.workload, grew.bytes, grew.seconds) == ("python", "", 27 * GIB, 9)
        chart = lead_up.memory_chart([one for one in kept if one.time >= 70], 597.5)
        assert (chart[0][1], chart[-1]) == (30 * GIB, (598, 3 * GIB)) and len(chart) <= lead_up.CHART_POINTS
    assert len(lead_up.thinned(entries)) < 150
