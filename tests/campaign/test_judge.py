"""Each check of the campaign can fail. The histories are made up, and each breach has an innocent twin."""

import math

import pytest

from tests.campaign import judge, wanted
from tests.campaign.judge import Blow, Look
from tests.campaign.profiles import NODES, RECOVERIES
from tests.campaign.script import Command
from tests.campaign.truth import History, Life
from tests.campaign.wanted import DesiredState


def model(generation=1, began=0, ended=math.inf, **more):
    """Both ranks of a model that takes 5 s to load."""
    return [Life(node, "llm", f"llm-{generation}", began, (), began + 5, ended, **more) for node in NODES]


def status(state, workload_state=None, reasons=(), **more):
    ranks = [{"node": node, "state": workload_state or state} for node in NODES]
    llm = {"name": "llm", "state": workload_state or state, "reasons": reasons, "ranks": ranks}
    nodes = [{"state": "up"}] * 2
    rest = {"operation": None, "lease": None, "notes": []} | more
    return {"profile": "chat", "state": state, "workloads": [llm], "nodes": nodes, **rest}


def kinds(breaches):
    return {breach.partition(":")[0] for breach in breaches}


@pytest.mark.parametrize(
    ("part", "found"), [("video", {"overlap"}), ("llm-next", {"overlap"}), ("comfy", set())]
)
def test_only_a_burst_may_begin_beside_a_model(part, found):
    assert kinds(judge.never_two([Life("spark-a", part, "new", 10, tuple(model()[:1]))])) == found


@pytest.mark.parametrize(
    ("blows", "may_stop", "found"),
    [
        ([], set(), {"harm"}),
        ([Blow("unplug", "spark-b", 90, 95)], set(), {"harm"}),
        ([Blow("kill-rank", "spark-b", 101, 101)], set(), {"harm"}),
        ([Blow("kill-rank", "spark-b", 99, 99)], set(), set()),
        ([], {"llm"}, set()),
    ],
)
def test_a_healthy_model_ends_only_by_a_deadly_fault_or_a_command(blows, may_stop, found):
    assert kinds(judge.no_harm(History(model(ended=100)), blows, 0, may_stop)) == found


@pytest.mark.parametrize(
    ("lives", "said", "found"),
    [
        (model(), "ready", set()),
        (model(ended=99.5), "ready", set()),
        (model(ended=90), "ready", {"lie"}),
        (model(began=98), "ready", {"lie"}),
        (model()[:1], "ready", {"lie"}),
        (model(hung=95), "ready", set()),
        (model(hung=50), "ready", {"lie"}),
        (model(), "stopped", {"lie"}),
        (model(ended=90), "stopped", set()),
    ],
)
def test_status_is_held_to_what_ran(lives, said, found):
    assert kinds(judge.no_lie(History(lives), [], Look(100, 100.1, status(said)))) == found


@pytest.mark.parametrize(
    ("lives", "said", "is_at_rest"),
    [
        (model(), status("ready"), True),
        (model(), status("ready", operation="up"), False),
        (model(ended=90), status("ready"), False),
        (model(hung=90), status("ready"), False),
        (model(), status("stopped"), False),
        (model(ended=90), status("failed", reasons=["it stays down"]), True),
        (model(ended=90), status("failed", reasons=["rank 1 exited with code 1"]), False),
    ],
)
def test_a_cluster_is_at_rest_when_just_what_status_names_runs(lives, said, is_at_rest):
    assert (judge.unsettled(History(lives), said, 100) is None) == is_at_rest


@pytest.mark.parametrize(
    ("starts", "hit", "found"),
    [(RECOVERIES + 1, "spark-b", set()), (1, "spark-b", {"untrue"}), (RECOVERIES + 1, "spark-a", {"untrue"})],
)
def test_a_failure_needs_its_fault_and_a_spent_budget(starts, hit, found):
    history = History(life for n in range(starts) for life in model(n, 10 * n, 10 * n + 9))
    reason = (
        f"rank 1 on spark-b was killed by signal 9; its limit of {RECOVERIES} recoveries in 1h is reached"
    )
    blows = [Blow("kill-rank", hit, 9, 9)]
    assert kinds(judge.true_failure(history, blows, "llm", reason, round_began=0, budget_began=0)) == found


@pytest.mark.parametrize(
    ("code", "ends"),
    [
        (wanted.OK, {"video"}),
        (wanted.REFUSED, {"chat"}),
        (wanted.REVERTED, {"chat"}),
        (wanted.FAILED, {"chat", "video"}),
    ],
)
def test_the_exit_code_says_where_the_cluster_may_end(code, ends):
    _, possible = wanted.possible({DesiredState("chat")}, [(Command("up", "video"), code)], set())
    assert possible == set(map(DesiredState, ends))
