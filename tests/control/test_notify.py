"""Notifications: what the owner is told, and that it is told once."""

import asyncio

import pytest

from tests.control.owner import FAILED, HOUR, REVERTED, USAGE
from tests.support.profiles import small

TOKEN = "s3cr3t-t0ken"
INBOX, SILENT, MISTYPED = f"json://inbox/{TOKEN}", "json://silent/", f"nosuch://{TOKEN}"


class Receivers:
    """Stands in for apprise and what lies beyond it. The inbox takes messages unless it is given a problem."""

    def __init__(self):
        self.messages, self.problem = [], None

    async def send(self, url, message):
        if url == MISTYPED:
            return "apprise does not understand this URL"
        if message and url == SILENT:
            await asyncio.Event().wait()
        if message and not self.problem:
            self.messages.append(message)
        return message and self.problem

    def bodies(self, title):
        return [one.body for one in self.messages if one.title == f"sparkctl: {title}"]


@pytest.fixture
def inbox(monkeypatch):
    receivers = Receivers()
    monkeypatch.setattr("sparkctl.monitoring.notify.receivers.send", receivers.send)
    return receivers


def test_each_change_is_told_once_past_a_silent_receiver_and_a_restart(sparks, inbox):
    owner = sparks(1)
    spark = owner["spark-a"]

    def gets(title):
        return owner.wait_for(lambda: inbox.bodies(title))[0]

    owner.configure(notify=[SILENT, INBOX])
    owner.profile("llm", llm=small("vllm", recovery={"limit": 1}))
    owner.profile("bad", other=small("vllm"))
    owner.run("up", "llm")

    spark.fail_starts("ValueError: a bad build")
    owner.run("up", "bad", exit=REVERTED)
    assert "llm is serving again, after `up` failed" in gets("the cluster rolled back")

    spark.clock_mhz = 507
    spark.kill()
    assert "was killed by signal 9; relaunching (recovery 1 of 1" in gets("llm recovered")
    assert "unplug the brick" in gets("spark-a has a stuck GPU clock")

    spark.guard_stops("llm")
    assert "the memory guard stopped llm" in gets("spark-a ran short of memory")
    assert "stays down" in gets("llm failed")

    owner.crash()
    owner.run("up")
    owner.wait(HOUR)
    assert [one.title for one in inbox.messages[5:]] == ["sparkctl: llm recovered"]
    assert {one.level for one in inbox.messages if "failed" in one.title} == {"failure"}


def test_a_receiver_that_refuses_is_named_without_its_token_and_tried_again(sparks, inbox):
    owner = sparks(1)
    assert "names no receiver" in owner.ask("notify", USAGE, text="a").error
    owner.configure(notify=f"example/{TOKEN}")
    mistake = owner.ask("notify", USAGE, text="a").error
    assert "notify[0]: expected an apprise URL" in mistake

    owner.configure()
    owner.profile("llm", llm=small("vllm"))
    owner.run("up", "llm")
    owner["spark-a"].clock_mhz, inbox.problem = 507, "it answered with status 503"
    owner.configure(notify=[INBOX, MISTYPED])
    owner.until("degraded")
    owner.wait(600)
    warnings = [event["message"] for event in owner.events("warning")]
    assert (
        sum("cannot send to notify[0] (json://...): it answered with status 503" in one for one in warnings)
        == 1
    )

    inbox.problem = None
    owner.wait(HOUR)

    assert len(inbox.bodies("spark-a has a stuck GPU clock")) == 1
    [note] = owner.status()["notes"]
    assert note.startswith("cannot send to notify[1]")
    sent = owner.ask("notify", FAILED, text="a")["receivers"]
    assert [one["sent"] for one in sent] == [True, False]
    assert TOKEN not in f"{mistake} {note} {sent} {owner.events()}"


def test_what_waits_for_a_retry_outlives_the_daemon_and_names_the_first_cause(sparks, inbox):
    owner = sparks(2)
    owner.configure(notify=[INBOX])
    owner.profile("llm", llm=small("vllm", nodes=2))
    owner.run("up", "llm")
    inbox.problem = "no connection, or no answer"
    owner["spark-b"].recorder.kernel_says("oom-kill", "Out of memory: Killed process 4242 (vllm)")
    owner["spark-b"].kill()
    owner.hears("recovered")
    for _ in range(2):
        owner.wait(60)
        owner.crash()
    inbox.problem = None
    owner.wait(600)
    owner.crash()
    owner.wait(600)

    (message,) = inbox.messages
    assert (message.title, message.level) == ("sparkctl: llm recovered", "warning")
    assert (
        owner.status()["incidents"][0]["summary"] in message.body and "could not be sent then" in message.body
    )


def test_a_cause_that_is_found_only_when_the_node_is_back_is_told_too(sparks, inbox):
    owner = sparks(2)
    owner.configure(notify=[INBOX])
    owner.profile("llm", llm=small("vllm", nodes=2))
    owner.run("up", "llm")
    owner["spark-b"].rank().exit(-15)
    owner.hears("recovering")
    owner["spark-b"].power_off(cleanly=True)
    owner.wait(30)
    owner["spark-b"].power_on()
    (body,) = owner.wait_for(lambda: inbox.bodies("llm recovered"))
    assert "the first cause: rank 1 on spark-b was lost in a reboot, after a clean shutdown" in body


def test_a_failure_is_not_blamed_on_an_incident_that_was_over(sparks, inbox):
    owner = sparks(1)
    owner.configure(notify=[INBOX])
    owner.profile("llm", llm=small("vllm"))
    owner.run("up", "llm")
    owner["spark-a"].kill()
    owner.wait_for(lambda: inbox.bodies("llm recovered"))
    owner["spark-a"].fail_starts("ValueError: a bad build", times=9)
    owner.run("restart", exit=FAILED)
    (body,) = owner.wait_for(lambda: inbox.bodies("llm failed"))
    assert "a bad build" in body and "the first cause" not in body


def test_a_failed_batch_is_no_rollback(sparks, inbox):
    owner = sparks(1)
    owner.configure(notify=[INBOX])
    owner.profile("llm", llm=small("vllm"))
    owner.profile("batch", "job: {nodes: all, exclusive: true}")
    owner.run("up", "llm")
    owner.run("run", "batch", "--no-wait", "--", "render")
    owner.wait_for(lambda: owner["spark-a"].running("job"))[0].exit(1)
    owner.until("ready")
    owner.wait(60)
    (message,) = inbox.messages
    assert message.title == "sparkctl: a job had failures" and "llm is serving again" in message.body
