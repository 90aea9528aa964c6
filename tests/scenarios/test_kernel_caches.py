"""What a start leaves for the next one: its compiled kernels, and its times."""

from pathlib import Path

import pytest

from tests.support.profiles import small
from tests.support.waiting import wait_until

# It notes what it finds in its cache, and then compiles and tunes as a build with one tuning file does.
ENGINE = """\
mkdir -p "$TRITON_CACHE_DIR"
echo "found:" $(ls "$TRITON_CACHE_DIR") $(ls "$VLLM_FLASHINFER_AUTOTUNE_CACHE_DIR")
touch "$TRITON_CACHE_DIR/kernel-$(ls "$TRITON_CACHE_DIR" | wc -l)"
case "$*" in *--headless*) ;; *) touch "$VLLM_FLASHINFER_AUTOTUNE_CACHE_DIR/autotune_configs.json" ;; esac
exec vllm "$@"
"""


def found(owner):
    """What rank 0 found at each attempt of the last launch."""
    logs = owner.json("logs", "--rank", "0")["logs"]
    return [line.split()[1:] for log in logs for line in log["lines"] if line.startswith("found:")]


@pytest.mark.lab_too
def test_kernels_outlast_their_container_and_a_last_attempt_starts_without_them(owner):
    docker = {"entrypoint": ["sh", "-c", ENGINE, "sh"]}
    owner.profile("it", llm=small("vllm", in_docker=True, nodes=2, docker=docker, launch_attempts=2))

    assert "may compile" in owner.run("up", "it").stderr
    assert found(owner) == [[]]

    owner["spark-b"].inject("race", times=2)
    owner.run("restart", exit=1)
    assert found(owner) == [["kernel-0"], []], "the tuning is on rank 0 alone, so it is never kept"

    owner["spark-a"].inject("hold-load")
    restart = owner.start("restart")
    start = wait_until(
        lambda: (now := owner.status()["workloads"][0]["start"]) and now["phase"] == "load weights" and now
    )
    assert start["last_seconds"] > 0
    assert not start["empty_cache"]
    assert "llm: load weights" in owner.run("status", exit=None).stdout
    owner["spark-a"].fix()
    assert "the last start like this one took" in owner.finish(restart).stderr
    assert found(owner) == [["kernel-0", "kernel-1"]], "an empty cache did not help, so the old one is back"
    assert owner.status()["workloads"][0]["start"] is None

    owner.run("restart", "--empty-cache")
    assert found(owner) == [[]]
    discarded = Path(".local/state/sparkctl-node/discarded")
    wait_until(lambda: not owner.shell("spark-a", f"ls {discarded}"), "the old cache to be removed")
