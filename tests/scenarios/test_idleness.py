"""A lease ends only for idleness that was seen, and Ollama says for itself what it has and where."""

from tests.support.owner import http
from tests.support.profiles import small
from tests.support.waiting import wait_until


def test_a_load_that_cannot_be_read_and_a_request_that_leaves_no_model_loaded_are_not_idleness(owner):
    owner.profile("mute", llm=small("vllm", args=["--disable-log-stats"]))

    assert "`--until-idle` stands still" in owner.run("up", "mute", "--until-idle", "1s").stderr

    noted = wait_until(lambda: "stands still" in str((now := owner.status())["notes"]) and now, "the note")
    assert noted["lease"]["idle_for"] == 0 and noted["state"] == "ready"

    ollama = {"engine": "ollama", "timeouts": {"stall": "10s"}}
    owner.profile(
        "ollama",
        slow=ollama | {"env": {"SIMULATED_BUILD": "on-cpu"}},
        bare=ollama | {"env": {"SIMULATED_BUILD": "no-models"}, "nodes": ["spark-b"]},
    )

    assert "bare: it has no models" in owner.run("up", "ollama", "--until-idle", "1h").stderr

    def idle_for():
        return owner.status()["lease"]["idle_for"]

    generate, asked = f"{owner.endpoint('slow')}/api/generate", {"model": "small", "prompt": "Hi"}
    before = wait_until(lambda: (now := idle_for()) > 3 and now, "some idleness")
    http(generate, asked | {"keep_alive": 0})
    wait_until(lambda: idle_for() < before, "the request to be seen")

    http(generate, asked)

    assert "runs on the CPU of spark-a" in owner.hears("degraded")
