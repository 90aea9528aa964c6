"""Each rule can be broken. Here the daemon is sound, and a hand that the campaign knows nothing of does the damage."""

import dataclasses

import pytest

from tests.campaign.virtual import episode, model
from tests.campaign.virtual.model import FAILED, OK, REFUSED, REVERTED, Deed, Layer, Wish
from tests.campaign.virtual.script import Command, Fault, Round
from tests.campaign.virtual.truth import Truth
from tests.campaign.virtual.world import LONG_LEASE, Files
from tests.control.engines import program_for


def moves(*own):
    return Round(tuple((2, move) for move in own))


@pytest.fixture
def played(tmp_path):
    with episode.on_a_fresh_cluster(0, tmp_path) as played:
        assert played.play(moves(Command("up", "duo"))) == []
        yield played


def start_a_twin(owner):
    spark = owner["spark-c"]
    spec = spark.rank("coder").spec
    twin = program_for(
        spark, dataclasses.replace(spec, labels=dataclasses.replace(spec.labels, generation=99))
    )
    spark.history.append(twin)
    twin.begin()


def stop_the_service(owner):
    (unit,) = owner["spark-c"].units.values()
    unit.running = False
    unit.orders.append((owner.now, False))


def launch_the_edited_file(owner):
    file = owner.home / "profiles/duo.yaml"
    file.write_text(file.read_text().replace('"PART": "llm"', '"PART": "llm-edited"'))
    owner.begin("up", profile="duo")


@pytest.mark.parametrize(
    ("damage", "rules"),
    [
        (lambda owner: None, set()),
        (lambda owner: owner.begin("restart", workload="coder"), {"harm"}),
        (lambda owner: owner["spark-d"].reboot(), {"harm", "cause"}),
        (lambda owner: owner.begin("down", workload="embed"), {"harm", "put-back"}),
        (lambda owner: owner.begin("up", profile="paint", add=True), {"layers"}),
        (start_a_twin, {"overlap"}),
        (stop_the_service, {"harm", "put-back"}),
        (launch_the_edited_file, {"harm", "pin", "layers"}),
    ],
)
def test_what_nobody_asked_for_is_a_breach(played, damage, rules):
    played.owner.loop.call_later(1, damage, played.owner)
    assert {breach.rule for breach in played.play(moves(Fault("clock-forward", lasts=1)))} == rules


def test_a_refusal_needs_something_in_the_way(played):
    restart = moves(Command("restart", "coder"))
    assert played.play(moves(Fault("unplug", "spark-c", 3), Command("restart", "coder"))) == []
    played.owner.wait(30)
    played.owner["spark-c"].gpu_error = "Failed to initialize NVML"
    assert [breach.rule for breach in played.play(restart)] == ["own-nodes"]


CHAT = Wish(Layer("chat", ("llm",)), Layer("base", Files().base))


def ends_of(*answered):
    deeds = [
        Deed(command, began, [Files()], ended=ended, exit=code) for command, began, ended, code in answered
    ]
    return model.explore([CHAT], deeds, {}, "", Truth([]), 0, 100).ends


@pytest.mark.parametrize(
    ("code", "profiles"),
    [(OK, {"video"}), (REFUSED, {"chat"}), (REVERTED, {"chat"}), (FAILED, {"chat", "video"})],
)
def test_the_exit_code_says_where_the_cluster_may_end(code, profiles):
    assert {wish.active.profile for wish in ends_of((Command("up", "video"), 1, 2, code))} == profiles


@pytest.mark.parametrize(("began", "profiles"), [(3, {"duo"}), (1.5, {"duo", "video"})])
def test_only_commands_that_overlap_may_land_in_either_order(began, profiles):
    ends = ends_of((Command("up", "video"), 1, 2, OK), (Command("up", "duo"), began, 4, OK))
    assert {wish.active.profile for wish in ends} == profiles


def test_a_long_lease_outlasts_the_down_of_a_base_workload():
    (end,) = ends_of((Command("up", "video", LONG_LEASE), 1, 2, OK), (Command("down", "embed"), 3, 4, OK))
    assert (end.active.back_to, end.base.down) == (CHAT.active, {"embed"})
    assert sorted(map(str, model.wanted(end))) == ["video on b", "video on c"]
