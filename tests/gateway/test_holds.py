"""Paused clients, and the hold on all clients during a measurement, on a clock that only the test moves."""

import time

import pytest

from sparkctl.gateway.apis import Refusal
from sparkctl.gateway.holding import Holding
from sparkctl.gateway.holds import OWN_CLIENT, Hold, lift_hold, put_hold
from sparkctl.home import Home

LIMIT = 120


@pytest.fixture
def home(tmp_path):
    (home := Home.find(str(tmp_path))).make_state()
    return home


def test_a_measurement_lets_all_that_wait_go_when_the_first_has_waited_its_limit(home):
    holds = Holding(home).holds
    put_hold(home, "bench", Hold(time.time() + 3600, workloads=("llm",)))

    assert holds("a", "llm", 0, 119, LIMIT) and holds("b", "llm", 100, 119, LIMIT)
    assert not holds(OWN_CLIENT, "llm", 0, 1, LIMIT) and not holds("a", "elsewhere", 0, 1, LIMIT)
    assert not holds("a", "llm", 0, 120, LIMIT) and not holds("b", "llm", 100, 120.1, LIMIT)
    assert holds("a", "llm", 121, 121, LIMIT)
    lift_hold(home, "bench")
    assert not holds("a", "llm", 121, 122, LIMIT)


def test_a_paused_client_is_refused_at_its_limit_and_no_hold_outlasts_its_end(home):
    holds = Holding(home).holds
    put_hold(home, "pause", Hold(time.time() + 3600, "jobs"))
    put_hold(home, "of a daemon that was killed", Hold(time.time() - 1, workloads=("llm",)))

    assert holds("jobs", "llm", 0, 119, LIMIT) and not holds("mine", "llm", 0, 1, LIMIT)
    with pytest.raises(Refusal, match="paused for") as refused:
        holds("jobs", "llm", 0, 120, LIMIT)
    assert refused.value.status == 503 and refused.value.retry_after > 3000
