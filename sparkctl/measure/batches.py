"""A number of long requests at once, and how fast they were served."""

import itertools
import os
import statistics
from collections.abc import Sequence

from sparkctl.measure.client import Client, user
from sparkctl.measure.reply import Reply, WrongAnswer
from sparkctl.store.records import BenchRun
from sparkctl.tasks import together

# Speculative decoding is faster on some text than on other, so these never change.
TOPICS = (
    "a hash table in C",
    "the water cycle",
    "a web server in Python",
    "the history of printing",
    "SQL window functions",
    "how bridges carry loads",
    "a tokenizer in Rust",
    "baking bread",
)


async def send_batch(client: Client, concurrency: int, tokens: int) -> list[Reply]:
    # Each begins differently, so that no prefix cache has seen it.
    prompts = (
        f"[{os.urandom(3).hex()}] Write a long and detailed tutorial on {topic}, of at least 3000 words."
        for topic in itertools.islice(itertools.cycle(TOPICS), concurrency)
    )
    return await together(client.stream(user(prompt), max_tokens=tokens) for prompt in prompts)


def measure(replies: Sequence[Reply]) -> BenchRun:
    for reply in replies:
        if not reply.arrivals or not reply.finish:
            raise WrongAnswer("a stream ended before its answer did")
        if not reply.tokens:
            raise WrongAnswer("a stream came without `usage`, and its chunks are no count of its tokens")
    seconds = max(reply.arrivals[-1] for reply in replies) - min(reply.sent for reply in replies)
    first_token = statistics.median(reply.arrivals[0] - reply.sent for reply in replies)
    return BenchRun(len(replies), sum(reply.tokens or 0 for reply in replies), seconds, first_token)


def batching_gain(batches: Sequence[BenchRun]) -> float:
    """Compare the fastest batch with the fastest lone request, since a disturbance can only slow either."""
    batch = max(batch.tokens_per_second for batch in batches if batch.concurrency > 1)
    return batch / max(batch.tokens_per_second for batch in batches if batch.concurrency == 1)


def most_at_once(replies: Sequence[Reply]) -> int:
    """Return the most requests that were between their first token and their last at one moment."""
    spans = [(reply.arrivals[0], reply.arrivals[-1]) for reply in replies]
    return max(sum(first <= moment <= last for first, last in spans) for moment, _ in spans)
