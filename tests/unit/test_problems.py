"""The next step for each problem follows from what is stored and seen, whatever the words of its reason."""

import pytest

from sparkctl.api.problems import ProblemCode
from sparkctl.cluster.gateway_manager import SILENT
from sparkctl.config.workload import Workload
from sparkctl.policy.health import judge_launch
from sparkctl.policy.liveness import Liveness
from sparkctl.store.records import Launch, LaunchPhase, RankLocation
from sparkctl.views.problems import note
from sparkctl.views.status import GATEWAY_FIGURES
from tests.support.statuses import snapshot_of

SETTINGS = Workload.model_validate({"engine": "vllm", "model": "~/m", "expect": {"tests": ["tools"]}})
STUCK = dict.fromkeys(["error", "clock_mhz", "watts", "utilization", "memory"]) | {
    "clock": {"level": "fail", "message": "600 MHz", "remedy": "unplug it"}
}


def status(*, liveness=None, nodes=(), **launched):
    launch = Launch("llm", "llm", "identity", 1, 1, phase=LaunchPhase.SERVING, **launched)
    health = judge_launch(launch, SETTINGS, {}, liveness)
    workload = {"name": "llm", "external": False, "from_kept_copy": False, **health._asdict()}
    nodes = [{"state": "up", "reason": None, "guard_action": None} | node for node in nodes]
    return {"nodes": nodes, "workloads": [workload], "notes": [], "paused": False, "fallback": None}


def problems(document):
    return snapshot_of(document).problems


@pytest.mark.parametrize(
    ("facts", "paused", "advice"),
    [
        ({"liveness": Liveness(0, unanswered="timed out")}, False, "relaunches llm if it hangs"),
        ({"liveness": Liveness(0, unanswered="timed out")}, True, "`sparkctl resume`"),
        ({"flaws": {"repeats": "any words"}}, False, "is checked again"),
        ({"missed_tests": {"tools": "no call"}}, False, "stays degraded until it passes that test"),
        ({"problems": ("it missed a rail",)}, False, "once the cause is mended"),
    ],
)
def test_the_advice_for_a_degraded_server_says_what_will_happen(facts, paused, advice):
    [problem] = problems(status(**facts) | {"paused": paused})
    assert (problem.code, problem.workload) == ("workload_degraded", "llm") and advice in problem.remedy


def test_a_lost_node_is_one_problem_and_not_one_more_for_each_workload():
    lost = {"name": "a", "state": "unreachable", "reason": "no route"}
    [problem] = problems(status(places=(RankLocation(0, "a", "id"),), nodes=[lost]))
    assert (problem.code, problem.level, problem.nodes) == ("node_unreachable", "fail", ("a",))


def test_a_stuck_clock_that_a_workload_names_is_not_said_again():
    document = status(stuck_clocks=("a: slow",), nodes=[{"name": name, "gpu": STUCK} for name in "ab"])
    assert [one.messages for one in problems(document)] == [("llm: a: slow",), ("b: 600 MHz",)]


@pytest.mark.parametrize(("state", "said"), [("up", ["other"]), ("down", [SILENT, "other"])])
def test_a_gateway_that_has_just_answered_is_not_called_silent(state, said):
    gateway = dict.fromkeys(GATEWAY_FIGURES) | {"state": state}
    notes = [note(ProblemCode.DAEMON, text) for text in (SILENT, "other")]
    shown = snapshot_of(status() | {"gateway": gateway}, notes)
    assert list(shown.notes) == said == [one.messages[0] for one in shown.problems]
