"""Starts that fail in real containers, and the compiled kernels that one start leaves for the next."""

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
    """Gives what rank 0 found at each attempt of the last launch."""
    logs = owner.json("logs", "--rank", "0")["logs"]
    return [line.split()[1:] for log in logs for line in log["lines"] if line.startswith("found:")]


@pytest.mark.lab_too
@pytest.mark.timeout(600)
def test_a_race_is_retried_a_bad_flag_is_not_and_kernels_outlast_their_container(owner):
    worker, docker = owner["spark-b"], {"entrypoint": ["sh", "-c", ENGINE, "sh"]}
    owner.profile("it", llm=small("vllm", in_docker=True, nodes=2, docker=docker, launch_attempts=2))
    owner.run("up", "it")
    assert found(owner) == [[]]

    worker.inject("race", times=2)
    assert "NCCL lost a peer" in owner.json("restart", exit=1)["error"]
    assert (len(owner.events("retry")), owner.nothing_runs()) == (1, True)
    assert "NCCL error" in "\n".join(owner.json("logs", "--rank", "1")["logs"][0]["lines"])
    assert found(owner) == [["kernel-0"], []], "the tuning is on rank 0 alone, so it is never kept"
    owner.run("restart")
    assert found(owner) == [["kernel-0", "kernel-1"]], "an empty cache did not help, so the old one is back"

    owner.run("restart", "--empty-cache")
    assert found(owner) == [[]]
    discarded = "ls .local/state/sparkctl-node/discarded"
    wait_until(lambda: not owner.shell("spark-a", discarded), "the old cache to be removed")

    bad_flag = ("--set", "workloads.llm.workers.args=[--no-such-flag]", "--skip", "flags")
    failed = owner.json("up", "it", *bad_flag, exit=4)
    assert "rank 1 on spark-b exited with code 2" in failed["error"]
    assert "unrecognized arguments: --no-such-flag" in failed["error"]
    assert (failed["state"], failed["release"], len(owner.events("retry"))) == ("ready", 1, 1)
    assert "simulated" in owner.chat()
