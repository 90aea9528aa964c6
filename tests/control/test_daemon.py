"""What the daemon must live through, and what its routes take."""

from tests.support.profiles import small


def test_a_metrics_address_that_is_no_host_name_is_reported_and_supervision_goes_on(owner):
    owner.profile("it", llm=small("vllm"))
    owner.run("up", "it")
    owner.configure(metrics={"listen": "127.0..1:9477"})

    [note] = owner.wait_for(lambda: owner.status()["notes"], 60)
    assert note.startswith("cannot serve metrics on 127.0..1:9477")
    owner["spark-a"].kill()
    owner.hears("recovered")

    owner.configure()
    owner.wait_for(lambda: not owner.status()["notes"], 60)


def test_a_request_for_down_may_leave_out_every_key(owner):
    owner.profile("it", llm=small("vllm"))
    owner.run("up", "it")
    owner.ask("down")
    assert owner.nothing_runs()
