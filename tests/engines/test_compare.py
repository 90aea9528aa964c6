"""`compare` and `fit` with real vLLM and GPT-2, on one node and on two."""

import pytest

from tests.engines.settings import PATIENCE
from tests.engines.test_vllm import engine_processes, gpt2
from tests.support.waiting import wait_until

pytestmark = pytest.mark.timeout(3 * PATIENCE)

SUITE = """
questions:
  capital: {ask: "What is the capital of France?", answer: Paris, max_tokens: 8}
prompts: ["Count from one to a hundred."]
concurrency: [1, 2]
context: 100
runs: 1
tokens: 8
"""
# Left to sample, this model may end an answer before its first token.
GREEDY = ["--override-generation-config", {"temperature": 0}]


def test_each_layout_is_measured_and_fit_had_its_kv_tokens_right(owner):
    (owner.home / "gpt2.key").write_text("sesame\n")
    (owner.home / "suite.yaml").write_text(SUITE)
    owner.profile("gpt2", gpt2=gpt2(args=[*gpt2()["args"], *GREEDY]))
    foreseen = [owner.json("fit", "gpt2", "--nodes", nodes) for nodes in (1, 2)]

    owner.run("compare", "gpt2", "--vary", "nodes=1,2", "--only", "names", "--only", "capital", "--no-wait")
    # Three starts of vLLM may take longer than one command is given.
    wait_until(
        lambda: owner.events("ready")[2:] or owner.events("compared-in-part"), "its last start", 2 * PATIENCE
    )
    compared = owner.json("wait")

    print(owner.run("scoreboard").stdout, [one["kv_tokens"] for one in foreseen])
    for row, fit in zip(compared["rows"], foreseen, strict=True):
        assert fit["fits"] and fit["kv_tokens"] == pytest.approx([row["kv_tokens"]] * 2, rel=0.05)
        assert [check["verdict"] for check in row["checks"]] == ["ok", "ok"]
        assert [speed["concurrency"] for speed in row["speeds"] if speed["tokens_per_second"]] == [1, 2]
        assert row["prefill"][0]["tokens_per_second"] > 0
    (bench, *_) = owner.json("releases", "show", compared["rows"][0]["release"])["benches"]
    assert 100 <= bench["prefills"][0]["prompt_tokens"] < 200, "the context, the prompt and the chat template"
    assert compared["drift"]["release"] == compared["rows"][0]["release"] and not compared["drift"]["error"]
    assert not engine_processes(owner), "nothing ran before"
