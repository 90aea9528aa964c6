"""Preflight, and an `up` that is refused while what runs goes on."""

import pytest

from tests.control.engines import GIB
from tests.control.owner import REFUSED, USAGE
from tests.support.facts import A0, B0
from tests.support.profiles import small

NVML_MISMATCH = "Failed to initialize NVML: Driver/library version mismatch"
# What is wrong with spark-b, a setting of the workload, and what the refusal must name.
REFUSALS = [
    ({"driver": "580.95.05"}, "requires.driver=>=580.178", ["580.95.05", ">=580.178"]),
    ({"driver": "615.71.09"}, None, ["driver-match on spark-b"]),
    ({"gpu_error": NVML_MISMATCH}, None, ["gpu on spark-b", "reboot"]),
    ({"gid_indexes": {}}, None, ["roce on spark-b", "no usable rail"]),
    ({"gid_indexes": {A0: 6, B0: 6}}, "env.NCCL_IB_GID_INDEX=3", ["NCCL_IB_GID_INDEX=3", "slot 3"]),
    (
        {"strangers_memory": 20 * GIB},
        "memory.needs=100GiB",
        ["to be freed", "4.3 GiB too little", "holds 20.0 GiB"],
    ),
    ({"missing": {"/nowhere"}}, "model=/nowhere", ["model on spark-b", "/nowhere is missing"]),
    ({"missing": {"absent:1"}}, "build.image=absent:1", ["image on spark-b", "absent:1 is missing"]),
]


def test_a_failed_check_changes_nothing(owner):
    owner.profile("it", llm=small("vllm", nodes=2, port=8001))
    owner.run("up", "qwen-tp2")
    ranks, (a, b) = owner.ranks(), owner.sparks

    def refusal(setting=None):
        error = owner.json(
            "up", "it", *(["--set", f"workloads.llm.{setting}"] if setting else []), exit=REFUSED
        )["error"]
        assert owner.ranks() == ranks
        return error

    for faults, setting, named in REFUSALS:
        sound = {name: getattr(b, name) for name in faults}
        vars(b).update(faults)
        error = refusal(setting)
        assert [words for words in named if words not in error] == [], error
        vars(b).update(sound)

    a.strangers_ports = {8001, 8002}
    error = refusal("rendezvous_port=8002")
    assert "needs port 8001" in error and "needs port 8002" in error
    a.strangers_ports = set()
    b.unplug()
    assert "ssh on spark-b" in refusal()


def test_a_stuck_clock_degrades_what_runs_and_refuses_what_would_replace_it(owner):
    assert owner.json("up", "qwen-tp2")["state"] == "ready"
    owner["spark-b"].clock_mhz = 507
    assert owner.json("up")["state"] == "degraded"
    owner.run("down")

    owner["spark-a"].clock_mhz = 900
    owner.configure(nodes=[{"name": "spark-a", "clock_cap_mhz": 900}, "spark-b"])
    assert owner.json("up", "qwen-tp2")["state"] == "degraded"
    (reason,) = owner.reasons()
    assert reason.startswith("spark-b") and "507 MHz" in reason
    loaded = owner.findings(check="gpu-clock", exit=REFUSED)
    assert (loaded["spark-a"]["level"], loaded["spark-b"]["level"]) == ("ok", "fail")
    assert "`sparkctl play stuck-clock --var node=spark-b`" in loaded["spark-b"]["remedy"]

    ranks = owner.ranks()
    assert "gpu-clock on spark-b" in owner.json("up", "glm-tp2", exit=REFUSED)["error"]
    assert owner.ranks() == ranks
    assert owner.json("up", "glm-tp2", "--skip", "gpu-clock")["state"] == "degraded"


def test_a_gpu_that_cannot_be_woken_or_read_has_an_unknown_clock(owner):
    owner["spark-b"].why_not_woken = "under 4 GiB of memory is free"
    at_rest = owner.findings(check="gpu-clock")
    assert (at_rest["spark-a"]["level"], at_rest["spark-b"]["level"]) == ("ok", "unknown")
    assert (
        "208 MHz at rest" in at_rest["spark-b"]["message"] and "under 4 GiB" in at_rest["spark-b"]["message"]
    )

    owner["spark-b"].gpu_error = "nvidia-smi did not answer"
    levels = [
        owner.findings(check=one, exit=REFUSED)["spark-b"]["level"] for one in ("gpu", "gpu-clock", "roce")
    ]
    assert levels == ["fail", "unknown", "ok"]


def test_flares_lost_rail_is_predicted_and_then_seen(owner):
    owner["spark-b"].gid_indexes = {A0: 5, B0: 6}
    predicted = owner.findings("qwen-tp2", check="roce")
    assert predicted["spark-a"]["level"] == "ok"
    assert f"GID index 5 and lose {B0}" in predicted["spark-b"]["message"]
    assert owner.json("up", "qwen-tp2")["state"] == "degraded"
    assert "uses 1 of the 2 rails" in owner.reasons()[0]


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (["up", "typo"], 'typo.yaml:4: workloads.llm.modle: unknown key; did you mean "model"?'),
        (
            ["up", "lost"],
            'lost.yaml:6: workloads.llm.nodes[1]: there is no node "sprak-b"; did you mean "spark-b"?',
        ),
        (["up", "qwen-tp"], 'there is no profile "qwen-tp"; did you mean "qwen-tp2"?'),
        (["up", "deepseek-tp4"], "needs 4 nodes, and the cluster has 2"),
        (["up", "empty"], "empty.yaml:1: has no `workloads`"),
        (["up", "keyless"], "absent.key: No such file"),
        (["up", "qwen-tp2", "--set", "vars.draft=2"], 'did you mean "drafts"?'),
        (["up", "qwen-tp2", "--skip", "gpu-clocks"], 'did you mean "gpu-clock"?'),
        (["up"], "no profile has been up yet"),
        (["up", "ltx-batch"], "has only a job"),
        (["run", "video", "--", "true"], "has no `job` section"),
        (["stats"], 'did you mean "status"?'),
        (["logs", "qwen"], 'no workload "qwen"'),
    ],
)
def test_bad_input_gives_exit_2_before_any_node_is_changed(owner, words, expected):
    owner.profile("typo", "workloads:\n  llm:\n    engine: vllm\n    modle: x\n")
    owner.profile(
        "lost", "workloads:\n  llm:\n    engine: vllm\n    model: x\n    nodes: [spark-a,\n      sprak-b]\n"
    )
    owner.profile("empty", "\n")
    owner.profile("keyless", llm=small("vllm", api_key_file="absent.key"))
    assert expected in owner.json(*words, exit=USAGE)["error"]
    assert owner.orders() == []


@pytest.mark.parametrize("body", [{"for": "2h"}, {"until_idle": [1]}, {"profile": 7}, {"set": "a=b"}])
def test_a_request_with_a_value_of_the_wrong_type_is_refused_and_not_stored(owner, body):
    key = next(iter(body)).replace("for", "seconds")
    assert f"`{key}`" in owner.ask("up", USAGE, **{"profile": "qwen-tp2"} | body).error
    assert (owner.orders(), owner.status()["profile"]) == ([], None)


def test_a_playbooks_command_is_refused_by_a_node_of_another_controller(owner):
    owner.run("up", "qwen-tp2")
    answers = owner.cluster.owner().ask("execute", nodes=["spark-a"], argv=["reboot"], timeout=5)
    assert "takes its orders from another sparkctl" in answers["failures"]["spark-a"]
