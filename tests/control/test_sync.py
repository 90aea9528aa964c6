"""`sync` and `up --sync` as operations. An image stands for all that is fetched; tests/commands has real files."""

import pytest

from sparkctl.wire.weights import EndSync, GetImage
from tests.control.owner import FAILED, OK, REFUSED, USAGE
from tests.support.profiles import IMAGES, small

IMAGE, TOKEN = IMAGES["vllm"], "hf_secret"
LOGIN = {"hub_endpoint": "", "hub_token": TOKEN, "hub_proxy": f"http://me:{TOKEN}@127.0.0.1:9"}


@pytest.fixture
def pull(owner):
    """`old` serves on spark-a, and no Spark has the image of `new`. The gate holds its pull."""
    owner.profile("old", first=small("vllm"))
    owner.profile("new", second=small("vllm", in_docker=True))
    owner.profile("other", third=small("vllm"))
    owner.run("up", "old")
    for spark in owner.sparks:
        spark.missing.add(IMAGE)
    return owner["spark-a"].hold(GetImage)


def start(owner, pull, route, **fields):
    number = owner.ask(f"api:{route}", profile="new", **LOGIN, **fields)["id"]
    owner.wait_for(lambda: pull.held, 60)
    return number


def ending(owner, number):
    return owner.ask("api:wait", None, id=number)


def files_with_the_token(owner):
    return [
        file
        for file in (owner.home / "state").iterdir()
        if file.is_file() and TOKEN.encode() in file.read_bytes()
    ]


def test_a_long_fetch_holds_up_neither_a_recovery_nor_any_command(owner, pull):
    number = start(owner, pull, "sync")
    owner["spark-a"].kill()
    owner.hears("recovered")
    owner.wait(600)
    for command in (["restart"], ["up", "other"], ["down"]):
        owner.run(*command)
    assert [(one["kind"], one["state"]) for one in owner.status()["operations"]] == [("sync", "running")]
    assert f"`sync new` is fetching files; `sparkctl wait {number}`" in owner.run("status").stdout
    assert not owner.ask("api:about")["busy"]

    pull.release()
    assert [(copy["node"], copy["from"]) for copy in ending(owner, number)["copies"]] == [
        ("spark-a", "its registry")
    ]
    assert f"spark-a: got {IMAGE} from its registry" in owner.run("wait", number).stdout


@pytest.mark.parametrize(
    ("route", "fields", "serves"), [("sync", {}, "first"), ("up", {"sync": True}, "second")]
)
def test_the_next_daemon_goes_on_and_the_token_is_kept_only_until_then(owner, pull, route, fields, serves):
    before, number = owner.ranks(), start(owner, pull, route, **fields)
    (file,) = files_with_the_token(owner)
    assert file.name == f"hub-token-{number}" and file.stat().st_mode & 0o777 == 0o600

    owner.crash()
    owner.wait_for(lambda: pull.held[1:])
    assert owner.ranks() == before and owner["spark-a"].asked(EndSync) == []
    pull.release()

    assert ending(owner, number).exit == OK and owner.workloads() == {serves: "ready"}
    assert files_with_the_token(owner) == []


@pytest.mark.parametrize(("route", "fields"), [("sync", {}), ("up", {"sync": True})])
def test_a_cancel_ends_the_work_on_the_nodes_and_leaves_what_serves(owner, pull, route, fields):
    before, number = owner.ranks(), start(owner, pull, route, **fields)
    owner.run("cancel")
    last = ending(owner, number)
    assert last.exit == FAILED and "what has arrived is kept" in last.error
    assert owner["spark-a"].asked(EndSync) and owner.ranks() == before and files_with_the_token(owner) == []


@pytest.mark.parametrize(("away", "exit"), [(100, OK), (1000, FAILED)])
def test_it_outlasts_a_lost_connection_but_not_for_ever(owner, pull, away, exit):
    number = start(owner, pull, "sync")
    owner["spark-a"].unplug()
    owner.wait(away)
    owner["spark-a"].plug_in()
    pull.release()
    last = ending(owner, number)
    assert last.exit == exit and "lost the connection to spark-a" in last.said("waiting")[0]["message"]
    assert exit == OK or "spark-a has not answered for 15m" in last.error


@pytest.mark.parametrize(
    ("command", "serves"),
    [
        (["down"], []),
        (["up", "other"], ["third"]),
        (["restart"], ["second"]),
        (["up", "nothing"], ["second"]),
    ],
)
def test_up_sync_never_undoes_a_later_switch(owner, pull, command, serves):
    number = start(owner, pull, "up", sync=True)
    owner.run(*command, exit=None)
    pull.release()
    last = ending(owner, number)
    assert owner["spark-a"].workloads() == serves
    assert last.exit == OK if serves == ["second"] else "to start it, run `sparkctl up new`" in last.error


def test_a_down_that_finds_nothing_running_still_keeps_up_sync_from_starting(owner, pull):
    owner.run("down")
    number = start(owner, pull, "up", sync=True)
    owner.run("down")
    pull.release()
    assert ending(owner, number).exit == REFUSED and owner["spark-a"].workloads() == []


def test_up_sync_waits_for_its_turn_after_its_download(owner, pull):
    number = start(owner, pull, "up", sync=True)
    owner["spark-a"].load_seconds = 120
    owner.run("restart", "--no-wait")
    pull.release()
    last = ending(owner, number)
    assert last.exit == OK and "waits for its turn" in last.said("waiting")[0]["message"]


def test_two_that_need_the_same_take_turns_and_a_queued_up_waits_for_its_files(owner, pull):
    start(owner, pull, "sync")
    second = owner.ask("api:sync", profile="new", **LOGIN)["id"]
    owner.run("up", "new", exit=REFUSED)
    queued = owner.json("up", "new", "--queue", "--no-wait")["id"]
    pull.release()
    assert ending(owner, second)["copies"] == [] and ending(owner, queued).exit == OK
    assert len(owner["spark-a"].asked(GetImage)) == 1


def test_what_cannot_work_is_refused_before_anything_is_fetched(owner, pull):
    def exit_of(route, **fields):
        return ending(owner, owner.ask(f"api:{route}", **LOGIN, **fields)["id"]).exit

    assert exit_of("up", profile="new", sync=True, set=["workloads.second.colour=red"]) == USAGE
    assert exit_of("up", profile="new", sync=True, stored=True) == USAGE
    assert exit_of("sync", profile="new", **{"from": "spark-z"}) == USAGE
    owner["spark-a"].unplug()
    assert exit_of("sync", profile="new") == REFUSED
    assert pull.held == [] and files_with_the_token(owner) == []


def test_up_sync_does_not_need_a_node_that_only_base_uses(owner, pull):
    owner.configure(base="services")
    owner.profile("services", speech=small("vllm", nodes=["spark-b"]))
    owner.run("up", "old")
    owner["spark-b"].unplug()
    pull.release()
    ending(owner, owner.ask("api:up", profile="new", sync=True, **LOGIN)["id"])
    assert owner["spark-a"].workloads() == ["second"]
