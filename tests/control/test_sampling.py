"""A GPU is read only for someone who looks, and readings never pile up."""

from sparkctl.wire.facts import Gpu
from sparkctl.wire.readings import ReadGpu
from sparkctl.wire.requests import Gather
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
