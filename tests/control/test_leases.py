"""`up --for` and `up --until-idle`."""

from sparkctl.wire.requests import Stop
from tests.support.profiles import small


def returned(owner):
    """Waits until the lease is over and what comes after it has been reached."""
    return owner.wait_for(lambda: not (now := owner.status())["lease"] and not now["operation"] and now)


def test_a_lease_counts_from_ready_and_outlasts_the_daemon(owner):
    owner.run("up", "qwen-tp2")
    spark, model = owner["spark-a"], owner.ranks()
    spark.load_seconds = 100
    assert owner.json("up", "image-burst", "--for", "10m")["lease"]["back_to"] == "qwen-tp2"
    comfy = spark.rank("comfy")
    owner.wait(300)
    owner.crash()
    assert returned(owner)["profile"] == "qwen-tp2"
    assert 600 <= comfy.ended - comfy.ready < 630
    assert owner.ranks() == model


def test_a_lease_waits_out_a_pause_and_a_plain_up_ends_it(owner):
    owner.run("up", "qwen-tp2")
    owner.run("pause")
    owner.run("up", "image-burst", "--for", "1m")
    owner.crash()
    owner.wait(600)
    assert (owner.status()["profile"], owner.status()["paused"]) == ("image-burst", True)
    owner.run("resume")
    assert (returned(owner)["profile"], owner["spark-a"].workloads()) == ("qwen-tp2", ["qwen"])

    owner.run("up", "image-burst", "--for", "1m")
    assert owner.json("up", "image-burst")["lease"] is None
    owner.wait(600)
    assert owner.status()["profile"] == "image-burst"


def test_use_on_any_node_holds_an_idle_lease(owner):
    owner.run("up", "qwen-tp2")
    owner.run("up", "video", "--until-idle", "5m")
    comfy = owner["spark-b"].rank()
    comfy.open_requests = 1
    owner.wait(900)
    assert (owner.status()["profile"], owner.status()["lease"]["idle_for"]) == ("video", 0)
    comfy.open_requests, finished = 0, owner.now
    assert (returned(owner)["profile"], owner.status()["state"]) == ("qwen-tp2", "ready")
    assert 290 <= comfy.ended - finished < 330


def test_its_own_probes_do_not_keep_a_model_from_being_idle(owner):
    owner.profile("it", llm=small("vllm"))
    owner.run("up", "it", "--until-idle", "10m")
    model = owner["spark-a"].rank()
    tokens = model.tokens
    assert returned(owner)["state"] == "stopped"
    assert model.tokens >= tokens + 5, "it was probed meanwhile"
    assert 600 <= model.ended - model.ready < 630 and owner.nothing_runs()


def test_a_passing_obstacle_on_the_way_back_does_not_make_a_lease_last_for_ever(owner):
    spark = owner["spark-a"]
    owner.run("up", "qwen-tp2")
    owner.run("up", "video", "--for", "1m")
    gate = spark.hold(Stop)
    owner.wait_for(lambda: gate.held)
    spark.disk_is_full = True
    gate.release()
    owner.wait_for(lambda: any("File too large" in event["message"] for event in owner.events("operation")))
    spark.disk_is_full = False
    assert owner.until("ready")["profile"] == "qwen-tp2"
