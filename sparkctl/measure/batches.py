"""A number of long requests at once, and how fast they were served."""

import itertools
import os
import random
import statistics
from collections.abc import Sequence

from sparkctl.measure.client import Client, user
from sparkctl.measure.reply import Reply, WrongAnswer
from sparkctl.store.result_records import BenchRun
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
PROMPTS = tuple(f"Write a long and detailed tutorial on {topic}, of at least 3000 words." for topic in TOPICS)
# Common words, which most tokenizers keep whole.
WORDS = (
    "time year people way day man thing woman life child world school state family student group country problem "
    "hand part place case week company system program question work number night point home water room mother area"
)


def tag() -> str:
    """Begin a text differently each time, so that no prefix cache has seen what follows."""
    return f"[{os.urandom(3).hex()}]"


def filler(words: int) -> str:
    """Make the text of a context, which is the same for every build."""
    return " ".join(random.Random(0).choices(WORDS.split(), k=words))


async def send_batch(
    client: Client, concurrency: int, tokens: int, prompts: Sequence[str] = (), context: str = ""
) -> list[Reply]:
    chosen = itertools.islice(itertools.cycle(prompts or PROMPTS), concurrency)
    texts = [f"{context}{tag()} {prompt}" for prompt in chosen]
    return await together(client.stream(user(text), max_tokens=tokens) for text in texts)


def measure(replies: Sequence[Reply], *, without_prefill: bool = False) -> BenchRun:
    for reply in replies:
        if not reply.arrivals or not reply.finish:
            raise WrongAnswer("a stream ended before its answer did")
        if not reply.tokens:
            raise WrongAnswer("a stream came without `usage`, so its tokens cannot be counted")
    seconds = max(reply.arrivals[-1] for reply in replies) - min(reply.sent for reply in replies)
    first_token = statistics.median(reply.arrivals[0] - reply.sent for reply in replies)
    if without_prefill:  # unless all of it came in one piece
        seconds = (
            max(one.arrivals[-1] for one in replies) - min(one.arrivals[0] for one in replies) or seconds
        )
    tokens = sum(reply.tokens or 0 for reply in replies)
    return BenchRun(len(replies), tokens, seconds, first_token, prompt_tokens=replies[0].prompt_tokens)


def batching_gain(batches: Sequence[BenchRun]) -> float:
    """Compare the fastest batch with the fastest lone request, since a disturbance can only slow either."""
    batch = max(batch.tokens_per_second for batch in batches if batch.concurrency > 1)
    return batch / max(batch.tokens_per_second for batch in batches if batch.concurrency == 1)


def most_at_once(replies: Sequence[Reply]) -> int:
    """Return the most requests that were between their first token and their last at one moment."""
    spans = [(reply.arrivals[0], reply.arrivals[-1]) for reply in replies]
    return max(sum(first <= moment <= last for first, last in spans) for moment, _ in spans)
