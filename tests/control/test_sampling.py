"""A GPU is read only for someone who looks, and readings never pile up."""

import asyncio

from sparkctl.wire.facts import Gpu
from sparkctl.wire.readings import ReadGpu
from sparkctl.wire.requests import Gather, WatchNode
from tests.control.owner import HOUR


def test_with_nobody_looking_no_gpu_is_read(sparks):
    owner = sparks(1)
    for _ in range(3):
        owner.status()
        owner.wait(HOUR / 3)

    assert owner["spark-a"].asked((ReadGpu, Gather)) == []


def test_those_who_look_share_one_reading_and_one_that_hung_is_not_soon_repeated(sparks):
    owner = sparks(1)
    spark = owner["spark-a"]
    spark.gpu = lambda: Gpu(error="nvidia-smi did not answer", hung=True)
    gate = spark.hold(ReadGpu)

    for look in [owner.begin("top") for _ in range(3)]:
        assert "has not answered yet" in owner.finish(look)["nodes"][0]["gpu"]["error"]
    gate.release()
    owner.wait(30)

    [node] = owner.ask("top")["nodes"]
    assert node["gpu"]["error"] == "nvidia-smi did not answer"
    assert node["memory_available"] and node["gpu"]["clock_mhz"] is None
    assert len(spark.asked(ReadGpu)) == 1


def test_ten_clients_that_poll_ask_a_node_about_as_often_as_one_and_delay_no_recovery(owner):
    def recovery_seconds(number):
        owner["spark-b"].kill()
        killed = owner.now
        return owner.hears("recovered", number)["time"] - killed

    async def poll(start):
        await asyncio.sleep(start)
        for _ in range(100):
            await asyncio.gather(owner.begin("api:status").task, asyncio.sleep(1))

    owner.run("up", "qwen-tp2")
    alone = recovery_seconds(1)
    clients = [owner.loop.create_task(poll(number / 10)) for number in range(10)]
    owner.wait(3)
    asked = len(owner["spark-a"].asked(WatchNode))
    owner.wait(8)
    assert len(owner["spark-a"].asked(WatchNode)) - asked <= 12
    assert recovery_seconds(2) <= alone + 0.1
    assert not any(client.done() for client in clients)
