"""`base`, the active profile, added profiles and jobs, each with its own fate."""

import pytest

from tests.control.engines import GIB
from tests.control.owner import FAILED, HOUR, REFUSED, REVERTED, USAGE
from tests.control.spark import Unit
from tests.support.profiles import small

SPEECH = {"engine": "external", "user_unit": "speech.service", "class": "always-on", "control": True}


def helper(**settings):
    return {"engine": "ollama", "class": "always-on", "nodes": ["spark-b"], **settings}


@pytest.fixture
def with_base(owner):
    """The model is on spark-a, and `base` has a helper on spark-b. `new` differs from `old` in the model alone."""
    owner.configure(base="services")
    owner.profile("services", helper=helper(recovery={"limit": 1}))
    owner.profile("old", llm=small("vllm"))
    owner.profile("new", llm=small("vllm", args=["--max-model-len", "8192"]))
    owner.profile("clips", "extends: video\nworkloads: {ltx: {nodes: [spark-a]}}")
    owner.run("up", "old")
    return owner


def layers(owner):
    return {layer["name"]: layer["release"] for layer in owner.status()["layers"]}


def test_a_base_service_that_spends_its_budget_fails_alone(with_base):
    owner = with_base
    owner.run("releases", "mark", 1, "good")
    owner.run("up", "new")
    model = owner["spark-a"].running()
    owner["spark-b"].kill()
    owner.hears("recovered")
    owner["spark-b"].kill()
    owner.wait(700)
    assert (owner.workloads(), owner["spark-a"].running()) == ({"llm": "ready", "helper": "failed"}, model)
    assert owner.status()["known_good"] and owner.marks() == {3: "good", 2: None, 1: "good"}


def test_base_and_the_profile_roll_back_apart(with_base):
    owner = with_base
    owner.hears("known-good", 2)
    owner.profile("services", helper=helper(recovery={"limit": 0}, env={"NEW": "1"}))
    owner.run("up", "new")
    assert layers(owner) == {"profile": 3, "base": 4}
    service = owner["spark-b"].running()
    owner.run("rollback")
    assert (layers(owner), owner["spark-b"].running()) == ({"profile": 1, "base": 4}, service)

    model = owner["spark-a"].running()
    owner["spark-b"].kill()
    owner.hears("rolled-back", 2)
    assert (layers(owner), owner["spark-a"].running()) == ({"profile": 1, "base": 2}, model)
    assert owner.marks() == {4: "bad", 3: "bad", 2: "good", 1: "good"}


def test_no_rollback_is_tried_for_a_workload_that_is_the_same_in_the_target(owner):
    side = helper(recovery={"limit": 0})
    owner.profile("it", llm=small("vllm"), side=side)
    owner.run("up", "it")
    owner.run("releases", "mark", 1, "good")
    owner.profile("it", llm=small("llama.cpp"), side=side)
    owner.run("up")
    owner["spark-b"].kill()
    owner.wait(120)
    assert (owner.kinds("rolling-back", "failed"), owner.starts()) == (["failed"], [2, 1])


def test_a_new_base_that_does_not_start_goes_back_alone(with_base):
    owner = with_base
    owner.profile("services", helper=helper(env={"NEW": "1"}, launch_attempts=1))
    owner["spark-b"].fail_starts("ValueError: a bad build")
    assert "services is serving again" in owner.run("up", "new", exit=REVERTED).stderr
    assert (layers(owner), owner.status()["state"]) == ({"profile": 3, "base": 2}, "ready")


def test_a_dead_node_that_holds_only_base_blocks_nothing(with_base):
    owner = with_base
    owner.run("releases", "mark", 1, "good")
    service = owner["spark-b"].running()
    owner.run("up", "clips", "--for", "1m")
    owner["spark-b"].unplug()
    owner.wait_for(lambda: owner.workloads().get("llm") == "ready")
    for command in (["restart", "llm"], ["restart"], ["up", "new"], ["rollback"], ["down"], ["back"]):
        owner.run(*command)
    owner.profile("batch", "job: {nodes: 1}")
    owner["spark-a"].program_seconds = 1
    owner.run("run", "batch", "--", "render")
    owner.run("restart", "helper", exit=REFUSED)
    owner["spark-b"].plug_in()
    assert (owner.until("ready")["release"], layers(owner)["base"]) == (1, 2)
    assert owner["spark-b"].running() == service


def test_base_that_was_displaced_comes_back_when_its_node_does(with_base):
    owner = with_base
    owner.run("up", "video")
    owner["spark-b"].power_off()
    assert "spark-b" in owner.run("up", "old").stderr
    owner["spark-b"].power_on()
    owner.until("ready")
    assert owner["spark-b"].workloads() == ["helper"]


def test_what_the_owner_stopped_in_base_stays_stopped_and_the_lease_goes_on(with_base):
    owner = with_base
    owner.run("up", "clips", "--for", "10m")
    assert "sparkctl goes back to old at" in owner.run("down", "helper").stdout
    owner.wait_for(lambda: owner.workloads().get("llm") == "ready")
    owner.run("up", "new")
    assert owner["spark-b"].running() == []
    owner.run("restart", "helper")
    owner.run("down", "--all")
    owner.run("up", "old")
    assert owner.workloads() == {"llm": "ready", "helper": "ready"}


def test_a_down_that_ends_a_lease_says_so(with_base):
    owner = with_base
    owner.run("up", "clips", "--for", "10m")
    assert "old does not come back" in owner.run("down").stderr
    assert owner.json("back")["profile"] == "old"


def test_a_service_that_was_declared_for_a_job_is_started_again_even_if_it_is_then_forgotten(owner):
    unit = owner["spark-a"].units["user_unit:speech.service"] = Unit(6 * GIB)
    owner.profile("it", llm=helper())
    owner.profile("batch", "job: {nodes: 1, exclusive: true}")
    owner.run("up", "it")
    owner.configure(base="services")
    owner.profile("services", speech=SPEECH)
    owner.run("run", "batch", "--no-wait", "--", "render")
    (item,) = owner.wait_for(owner["spark-a"].running)
    assert not unit.running
    owner.configure()
    owner.run("up", "it")
    item.exit(0)
    owner.wait_for(lambda: unit.running)


def test_an_added_profile_outlasts_whatever_happens_to_the_model(owner):
    owner.profile("mine", "extends: qwen-tp2")
    owner.run("up", "mine")
    owner.run("releases", "mark", 1, "good")
    model = owner["spark-b"].running()
    owner.profile("mine", "extends: qwen-tp2\nvars: {drafts: 2}")
    status = owner.json("up", "comfy", "--add")
    assert (status["profile"], status["release"], status["known_good"]) == ("mine", 1, True)
    assert {one["name"]: one["layer"] for one in status["workloads"]} == {
        "qwen": "profile",
        "comfy": "added:comfy",
    }
    assert owner["spark-b"].running() == model

    comfy = owner["spark-a"].running("comfy")
    for command in (["restart"], ["up", "mine"], ["rollback"], ["up", "qwen-tp2"], ["down"], ["up"]):
        owner.run(*command)
        assert owner["spark-a"].running("comfy") == comfy, command
    owner.run("down", "comfy")
    assert (list(layers(owner)), owner.workloads()) == (["profile"], {"qwen": "ready"})


def test_adding_never_touches_a_primary_whatever_the_files_say(owner):
    owner.run("up", "qwen-tp2")
    model = owner["spark-b"].running()
    owner.profile("both", "extends: image-burst\nvars: {drafts: 2}")
    assert "qwen already runs as part of qwen-tp2" in owner.run("up", "both", "--add").stderr
    owner.profile("greedy", "extends: comfy\nworkloads: {comfy: {nodes: [spark-b], memory: {needs: 60GiB}}}")
    owner.run("down", "comfy")
    orders = owner.orders()
    assert "memory on spark-b" in owner.run("up", "greedy", "--add", exit=REFUSED).stderr
    assert (
        "`sparkctl up video` switches to it instead" in owner.run("up", "video", "--add", exit=REFUSED).stderr
    )
    assert (
        "port"
        in owner.run("up", "gpt-oss", "--add", "--set", "workloads.gpt-oss.port=8000", exit=None).stderr
    )
    owner.run("up", "--add", exit=USAGE)
    assert (owner.orders(), owner["spark-b"].running()) == (orders, model)


def test_an_added_profile_gives_way_for_room_and_comes_back(owner):
    owner.run("up", "qwen-tp2")
    owner.run("up", "comfy", "--add")
    (comfy,) = (one for one in owner.json("up", "video")["workloads"] if one["name"] == "comfy")
    assert (comfy["state"], comfy["displaced_by"]) == ("stopped", "video")
    owner.run("back")
    assert owner["spark-a"].workloads() == ["comfy", "qwen"]

    owner.profile("large", llm=small("llama.cpp", memory={"needs": "105GiB"}))
    owner.run("up", "large")
    owner.crash()
    owner.wait(60)
    assert (owner.status()["state"], owner["spark-a"].workloads()) == ("ready", ["llm"])
    owner.run("down")
    assert owner["spark-a"].workloads() == ["comfy"]


def test_each_layer_has_its_own_lease(owner):
    owner.run("up", "qwen-tp2")
    model = owner["spark-b"].running()
    status = owner.json("up", "comfy", "--add", "--until-idle", "5m")
    assert (status["lease"], status["layers"][1]["lease"]["until_idle"]) == (None, 300)
    comfy = owner["spark-a"].rank("comfy")
    owner.wait_for(lambda: list(layers(owner)) == ["profile"] and not comfy.running)
    assert 300 <= comfy.ended - comfy.ready < 340

    owner.run("up", "comfy", "--add", "--for", "1h")
    owner.run("back")
    assert (owner.workloads(), owner["spark-b"].running()) == ({"qwen": "ready"}, model)


def test_an_added_profile_that_does_not_start_leaves_nothing_behind(owner):
    owner.run("up", "qwen-tp2")
    owner["spark-a"].fail_starts("ValueError: a bad build", times=9)
    assert "qwen-tp2 was not disturbed" in owner.run("up", "comfy", "--add", exit=REVERTED).stderr
    assert (owner.json("status")["state"], owner.events("rolled-back")) == ("ready", [])


def test_a_job_displaces_the_profile_only_on_its_own_nodes(sparks):
    owner = sparks(4)
    owner.profile("far", "job: {nodes: [spark-c, spark-d], exclusive: true}")
    owner.profile("near", "job: {nodes: [spark-b]}")
    owner.run("up", "qwen-tp2")
    model = owner.ranks()[:2]
    far = owner.begin("run", profile="far", command=["render"])
    items = owner.wait_for(lambda: all(owner.ranks()) and owner.ranks()[2:])
    assert (owner.ranks()[:2], owner.status()["profile"]) == (model, "qwen-tp2")

    near = owner.begin("run", profile="near", command=["render"])
    (item,) = owner.wait_for(lambda: owner["spark-b"].running("job"))
    assert owner.workloads() == {"qwen": "stopped"}
    owner.run("up", "qwen-tp2", exit=REFUSED)
    item.exit(0)
    assert owner.finish(near)["job"]["done"] == 1
    assert (owner.workloads(), owner.ranks()[2:]) == ({"qwen": "ready"}, items)
    for (item,) in items:
        item.exit(0)
    assert owner.finish(far)["job"]["done"] == 2


def test_back_ends_a_trial_and_marks_nothing(owner):
    owner.profile("mine", "extends: qwen-tp2")
    owner.run("back", exit=REFUSED)
    owner.run("up", "mine")
    owner.run("back", exit=REFUSED)
    for drafts in (1, 2):
        owner.run("up", "--set", f"vars.drafts={drafts}")
    owner.profile("mine", "broken: [")
    assert owner.json("back")["release"] == 1
    owner.run("up", "gpt-oss")
    assert [owner.json("back")["release"] for _ in range(3)] == [1, 4, 1]
    assert set(owner.marks().values()) == {None}


def test_a_rollback_sticks(owner):
    owner.profile("mine", "extends: qwen-tp2")
    owner.run("up", "mine")
    owner.run("releases", "mark", 1, "good")
    for spark in owner.sparks:
        spark.rebuild()
    owner.run("up")
    orders = owner.orders()
    plan = owner.json("rollback", "--dry-run")
    assert (plan["release"], plan["start"], owner.orders(), owner.marks()[2]) == (1, ["qwen"], orders, None)
    owner.run("rollback")

    assert "`sparkctl up" not in owner.run("status").stdout
    assert "marked bad" in owner.run("back", exit=REFUSED).stderr
    assert (
        "release 2 of mine, which is marked bad"
        in owner.findings("mine", check="rejected")["spark-a"]["message"]
    )
    owner.profile("other", "extends: qwen-tp2\nvars: {drafts: 1}")
    assert "has the same build as release 2" in owner.run("up", "other", "--dry-run").stdout

    owner.run("up", "gpt-oss")
    assert owner.json("up", "mine", "--stored")["release"] == 1
    owner.run("down")
    assert owner.json("up", "--stored")["release"] == 1
    for spark in owner.sparks:
        spark.rebuild()
    assert owner.findings("mine", check="rejected") == {}


@pytest.mark.parametrize("command", [["restart"], ["rollback", 1], ["back"], ["up", "old", "--stored"]])
def test_no_way_of_launching_stops_a_model_before_it_has_read_the_secrets(owner, command):
    (key := owner.home / "hf.key").write_text("token")
    for name, engine in (("old", "vllm"), ("new", "llama.cpp")):
        owner.profile(name, llm=small(engine, env={"HF_TOKEN": {"file": "../hf.key"}}))
        owner.run("up", name)
    key.unlink()
    orders = owner.orders()
    assert "secrets on spark-a" in owner.run(*command, exit=REFUSED).stderr
    assert owner.orders() == orders and "hf.key" in owner.run("status").stdout


def test_a_recovery_and_a_leases_end_wait_for_a_secret_at_no_cost(owner):
    (key := owner.home / "hf.key").write_text("token")
    owner.profile("it", llm=small("vllm", env={"HF_TOKEN": {"file": "../hf.key"}}, recovery={"limit": 1}))
    owner.run("up", "it")
    key.unlink()
    assert "could not be brought back" in owner.run("up", "video", exit=REFUSED).stderr
    owner["spark-a"].kill()
    owner.wait(600)
    key.write_text("token")
    owner.until("ready")

    owner.run("up", "video", "--for", "1m")
    key.unlink()
    owner.wait(600)
    assert "the time of video is over" in owner.run("status").stdout
    key.write_text("token")
    owner.wait_for(lambda: owner.workloads() == {"llm": "ready"})
    assert owner.starts() == [4, 1]


def test_a_job_whose_secret_goes_does_not_succeed(owner):
    (key := owner.home / "hf.key").write_text("token")
    owner.profile("batch", "job: {nodes: 1, env: {HF_TOKEN: {file: ../hf.key}}}")
    job = owner.begin("run", profile="batch", command=["render", "${item}"], lines=["one", "two"])
    (first,) = owner.wait_for(owner["spark-a"].running)
    key.unlink()
    first.exit(0)
    (failure,) = owner.finish(job, FAILED)["job"]["failures"]
    assert "cannot read job's secret" in failure["reason"]


@pytest.mark.parametrize("step", [HOUR, -HOUR])
def test_a_step_of_the_wall_clock_changes_no_decision(owner, step):
    owner.profile("it", llm=small("vllm", nodes=["spark-b"], recovery={"limit": 1}))
    owner.run("up", "it")
    owner["spark-b"].kill()
    owner.hears("recovered")
    owner.run("up", "comfy", "--add", "--for", "5m")
    owner.wait(1)
    owner.loop.step_wall_clock(step)
    owner.wait(60)
    owner.crash()
    status = owner.status()
    assert not status["known_good"] and 200 < status["layers"][1]["lease"]["ends"] - owner.loop.wall() < 240
    owner.wait_for(lambda: owner.status()["known_good"], 600)
    assert 300 <= (comfy := owner["spark-a"].history[0]).ended - comfy.ready < 330
    owner["spark-b"].kill()
    owner.until("failed")


def test_going_back_to_an_earlier_base_spares_a_service_that_was_declared_since(with_base):
    owner = with_base
    unit = owner["spark-b"].units["user_unit:speech.service"] = Unit(GIB)
    speech = SPEECH | {"nodes": ["spark-b"]}
    owner.profile("services", helper=helper(env={"OLLAMA_DEBUG": "1"}), speech=speech)
    owner["spark-b"].fail_starts("error: unrecognized arguments: --no-such-flag", 2)
    owner.run("up", "old", exit=REVERTED)
    assert (owner.workloads(), unit.orders) == ({"llm": "ready", "helper": "ready"}, [])


def test_a_rollback_of_base_sticks_too(with_base):
    owner = with_base
    owner.hears("known-good", 2)
    owner.profile("services", helper=helper(env={"NEW": "1"}))
    owner.run("up", "old")
    owner.run("rollback", "services")
    status = owner.run("status").stdout
    dry = owner.run("up", "new", "--dry-run")
    up = owner.run("up", "new")
    assert "applies the change" not in status
    assert "marked bad" in dry.stdout and "marked bad" in up.stderr


def test_an_automatic_rollback_leaves_down_what_is_down(owner):
    owner.profile("it", llm=small("vllm", recovery={"limit": 0}), side=helper())
    owner.run("up", "it")
    owner.run("releases", "mark", 1, "good")
    owner.profile("it", llm=small("llama.cpp", recovery={"limit": 0}), side=helper())
    owner.run("up")
    owner.run("down", "side")
    owner["spark-a"].kill()
    owner.hears("rolled-back")
    assert owner["spark-b"].running() == []


def test_back_from_a_trial_leaves_down_what_is_down(owner):
    owner.profile("it", llm=small("vllm"), side=helper())
    owner.run("up", "it")
    owner.run("up", "--set", "workloads.llm.env.A=b")
    owner.run("down", "side")
    owner.run("back")
    assert owner["spark-b"].running() == []


def test_up_stored_leaves_down_what_is_down_and_keeps_the_lease(with_base):
    owner = with_base
    owner.run("down", "helper")
    owner.run("up", "clips", "--for", "5m")
    owner.run("up", "--stored")
    owner.wait(600)
    assert owner.workloads() == {"llm": "ready", "helper": "stopped"}


def test_an_automatic_rollback_keeps_a_lease(owner):
    owner.run("up", "gpt-oss")
    owner.profile("side", side=helper(recovery={"limit": 0}))
    owner.run("up", "side", "--add")
    owner.hears("known-good", 2)
    owner.run("down", "side")
    owner.profile("side", side=helper(recovery={"limit": 0}, env={"A": "b"}))
    owner.run("up", "side", "--add", "--for", "10m")
    owner["spark-b"].kill()
    owner.wait(700)
    assert owner["spark-b"].running() == []


def test_back_starts_a_profile_that_was_down_before_the_switch(owner):
    owner.run("up", "qwen-tp2")
    owner.run("down")
    owner.run("up", "gpt-oss")
    owner.run("back")
    assert owner.workloads() == {"qwen": "ready"}


def test_an_added_profile_does_not_make_a_stopped_one_ready(owner):
    owner.run("up", "qwen-tp2")
    owner.run("up", "comfy", "--add")
    out = owner.run("down").stdout
    assert "qwen-tp2 is stopped" in out and owner.workloads()["comfy"] == "ready"


def test_a_model_that_makes_room_for_a_job_is_not_called_ready(owner):
    owner.run("up", "qwen-tp2")
    owner.profile("batch", "job: {nodes: all}")
    owner.run("run", "batch", "--no-wait", "--", "render")
    owner.wait_for(lambda: owner["spark-a"].running("job"))
    assert "A job of batch is running, and qwen-tp2 waits for it" in owner.run("status").stdout


def test_a_failed_added_workload_does_not_fail_the_model(owner):
    owner.run("up", "qwen-tp2")
    owner.run("up", "comfy", "--add")
    owner["spark-a"].guard_stops("comfy")
    owner.wait(30)
    assert "qwen-tp2 is ready, but comfy has failed" in owner.run("status", exit=FAILED).stdout


def test_adding_takes_no_port_from_base(with_base):
    owner = with_base
    owner.profile("other", other=helper())
    ran = owner.run("up", "other", "--add", exit=None)
    assert (ran.returncode, owner["spark-b"].workloads()) == (REFUSED, ["helper"])


def test_down_all_does_not_succeed_while_a_job_runs(with_base):
    owner = with_base
    owner.profile("batch", "job: {nodes: [spark-b]}")
    owner.run("down", "helper")
    owner.run("run", "batch", "--no-wait", "--", "render")
    owner.wait_for(lambda: owner["spark-b"].running("job"))
    assert "`run` is still running" in owner.run("down", "--all", exit=REFUSED).stderr


def test_a_dead_node_does_not_hold_up_a_leases_end_elsewhere(owner):
    owner.profile("it", llm=small("llama.cpp"), side=helper())
    owner.profile("more", "extends: [it, comfy]")
    owner.run("up", "it")
    owner.run("up", "more", "--for", "5m")
    owner["spark-b"].power_off()
    owner.wait(600)
    assert owner["spark-a"].workloads() == ["llm"]


def test_down_leaves_an_added_service_of_the_owners_running(owner):
    unit = owner["spark-a"].units["user_unit:speech.service"] = Unit(6 * GIB)
    owner.profile("s", speech=SPEECH)
    owner.run("up", "s", "--add")
    owner.run("down", "speech")
    owner.wait(60)
    assert unit.running


def test_a_service_taken_out_of_base_is_not_stopped(owner):
    unit = owner["spark-a"].units["user_unit:speech.service"] = Unit(6 * GIB)
    owner.configure(base="services")
    owner.profile("services", speech=SPEECH, helper=helper())
    owner.run("up", "gpt-oss")
    owner.profile("services", helper=helper())
    owner.profile("batch", "job: {nodes: [spark-b]}")
    owner["spark-b"].program_seconds = 1
    owner.run("run", "batch", "--", "render")
    owner.wait(60)
    assert unit.running


def test_a_recovery_displaces_an_added_profile_that_took_its_memory(owner):
    (key := owner.home / "k").write_text("x")
    owner.profile("large", llm=small("llama.cpp", memory={"needs": "105GiB"}, env={"T": {"file": "../k"}}))
    owner.run("up", "large")
    key.unlink()
    owner["spark-a"].kill()
    owner.wait(30)
    owner.run("up", "comfy", "--add", exit=None)
    key.write_text("x")
    owner.wait(400)
    assert "llm" in owner["spark-a"].workloads()


def test_a_repeated_up_keeps_the_models_room(owner):
    owner.run("up", "comfy", "--add")
    owner.profile("large", llm=small("llama.cpp", memory={"needs": "105GiB"}))
    owner.run("up", "large")
    owner.run("up", "large")
    owner["spark-a"].kill("llm")
    owner.wait(600)
    assert owner.workloads()["llm"] == "ready"


def test_a_down_by_name_after_down_all_sticks(with_base):
    owner = with_base
    owner.run("down", "--all")
    owner.run("restart")
    owner.run("restart", "helper")
    owner.run("down", "helper")
    owner.run("up", "new")
    assert owner.workloads()["helper"] == "stopped"


def test_an_edit_to_base_waits_for_its_node(with_base):
    owner = with_base
    service = owner["spark-b"].running()
    owner["spark-b"].unplug()
    owner.profile("services", helper=helper(env={"NEW": "1"}))
    assert "helper is not started or changed now" in owner.run("up", "new").stderr
    owner["spark-b"].plug_in()
    assert "differs" in owner.until("ready")["notes"][0] and owner["spark-b"].running() == service


def test_the_list_of_releases_marks_what_each_layer_wants(owner):
    owner.profile("always", embed=small("llama.cpp", nodes=["spark-b"], port=8200))
    owner.configure(base="always")
    owner.profile("side", extra=small("llama.cpp", nodes=["spark-b"], port=8100))
    for name, engine in (("old", "vllm"), ("new", "flare")):
        owner.profile(name, llm=small(engine))
        owner.run("up", name)
    owner.run("up", "side", "--add")

    def listed():
        return {
            line.partition("  20")[0][1:].replace(" ", "")
            for line in owner.run("releases").stdout.splitlines()[1:]
        }

    assert listed() == {"*always(base)", "old", "*new", "*side(added)"}
    owner.run("down", "extra")
    assert listed() == {"*always(base)", "old", "*new", "side(added)"}


def test_base_that_was_first_applied_without_its_node_is_not_relaunched_later(owner):
    owner.configure(base="services")
    owner.profile("services", helper=helper())
    owner["spark-b"].power_off()
    owner.run("up", "gpt-oss")
    owner["spark-b"].power_on()
    owner.until("ready")
    assert owner.json("up")["changed"] is False


def test_a_model_that_waits_for_a_node_holds_up_no_recovery_on_its_other_node(owner):
    owner.run("up", "qwen-tp2")
    owner.run("up", "comfy", "--add")
    owner["spark-b"].power_off()
    owner["spark-a"].reboot()
    owner.wait_for(lambda: owner["spark-a"].running("comfy"), 120)
