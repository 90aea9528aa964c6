"""Clients that poll share readings, and none gets one from before it asked."""

import asyncio
import random
import statistics

import pytest

from sparkctl.clock import monotonic
from sparkctl.monitoring.shared_reading import INTERVAL, WAIT_FOR_OTHERS, SharedReading
from tests.control.clock import VirtualLoop

TAKES = 0.01


def run(work):
    with asyncio.Runner(loop_factory=VirtualLoop) as runner:
        return runner.run(work)


def poll(starts, pause, times=60):
    """Returns the readings a second, and each request's wait. `pause` gives the time to sleep after a wait."""
    shared, readings, waits = SharedReading(), [], []

    async def take():
        readings.append(began := monotonic())
        await asyncio.sleep(TAKES)
        return began

    async def client(start):
        await asyncio.sleep(start)
        for _ in range(times):
            asked = monotonic()
            assert await shared.get(take) >= asked
            waits.append(monotonic() - asked)
            await asyncio.sleep(pause(monotonic() - asked))

    async def everyone():
        await asyncio.gather(*map(client, starts))

    run(everyone())
    return len(readings) / (readings[-1] - readings[0]), waits


@pytest.mark.parametrize("pause", [lambda _: 1, lambda waited: 1 - waited], ids=["sleeping", "on schedule"])
@pytest.mark.parametrize("spread", [0, 0.003, 0.3, 1])
@pytest.mark.parametrize("seed", range(5))
def test_ten_clients_cost_little_more_than_one(seed, spread, pause):
    dice = random.Random(seed)
    rate, waits = poll([dice.uniform(0, spread) for _ in range(10)], pause)
    assert rate < 1.3 and max(waits) < INTERVAL + WAIT_FOR_OTHERS + 2 * TAKES


def test_one_client_that_polls_never_waits_and_one_that_loops_seldom_does():
    assert max(poll([0], lambda _: 1)[1]) < 2 * TAKES
    waits = poll([0], lambda _: 0)[1]
    assert statistics.median(waits) < 2 * TAKES and max(waits) < WAIT_FOR_OTHERS + 2 * TAKES


def test_a_client_that_leaves_takes_nothing_from_the_others_and_an_error_is_not_kept():
    shared, outcomes = SharedReading(), [1, 0]

    async def take():
        await asyncio.sleep(TAKES)
        return 1 / outcomes.pop()

    async def ask():
        leaving, staying = (asyncio.create_task(shared.get(take)) for _ in range(2))
        await asyncio.sleep(TAKES / 2)
        leaving.cancel()
        with pytest.raises(ZeroDivisionError):
            await staying
        return await shared.get(take)

    assert run(ask()) == 1
