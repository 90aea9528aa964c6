"""The `batching` check, on made-up times: a real server's would measure the machine that runs the tests."""

import asyncio

import pytest

from sparkctl.config.workload import Workload
from sparkctl.measure.batches import measure
from sparkctl.measure.checks import Model, run_check
from sparkctl.measure.reply import Reply, WrongAnswer


class Server:
    """Answers a lone request in a second. `span(n, of)` says when the n-th of a batch has its first and last token."""

    def __init__(self, span):
        self.span, self.open = span, 0

    async def stream(self, *messages, max_tokens):
        number, self.open = self.open, self.open + 1
        await asyncio.sleep(0)  # until the whole batch has come
        size = self.open
        await asyncio.sleep(0)
        self.open = 0
        return Reply(0.0, list(self.span(number, size)), finish="length", tokens=max_tokens)


@pytest.mark.parametrize(
    ("span", "level", "message"),
    [
        (lambda n, of: (0.1, 1 + (of - 1) / 3), "ok", "4 of 4 requests ran at once, at 2.0 times"),
        (lambda n, of: (n + 0.1, n + 1), "fail", "1 of 4 requests ran at once, at 1.0 times"),
        (lambda n, of: (0.1, of), "fail", "4 of 4 requests ran at once, at 1.0 times"),
        (lambda n, of: ((n + 0.1) / of, (n + 1) / of), "fail", "1 of 4 requests ran at once, at 4.0 times"),
    ],
    ids=["it batches", "it has one slot", "it only takes turns", "it is faster, but still one at a time"],
)
def test_requests_must_run_at_once_and_gain_by_it(span, level, message):
    model = Model(Server(span), Workload(engine="vllm"), ("llm",), through_gateway=False)

    verdict = asyncio.run(run_check("batching", model))

    assert verdict.level == level and verdict.message.startswith(message), verdict


def test_chunks_are_never_counted_in_place_of_tokens():
    with pytest.raises(WrongAnswer, match="without `usage`"):
        measure([Reply(0.0, [0.1, 0.2], finish="stop", tokens=None)])
