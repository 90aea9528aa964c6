"""What downstream software depends on. Each check says what it saw, or raises `WrongAnswer`."""

import json
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, replace

from sparkctl.config.expect import Question
from sparkctl.config.gateway import Api, Effort
from sparkctl.config.workload import Workload
from sparkctl.measure import questions
from sparkctl.measure.batches import batching_gain, measure, most_at_once, send_batch
from sparkctl.measure.client import Client, user
from sparkctl.measure.picture import COLOURS, square
from sparkctl.measure.reply import Json, NoAnswer, Reply, WrongAnswer, excerpt
from sparkctl.store.result_records import CheckOutcome

FEW_TOKENS = 16
ROOM_TO_THINK = 4096
USUAL_EFFORTS = ("low", "medium", "high")
BATCH, BATCH_TOKENS, BATCH_TRIES = 4, 48, 3
# Owners have measured 2.2 to 3.0 at four requests, and taking turns gives 1.
MIN_GAIN = 1.25
CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
MOODS = ["calm", "stormy"]
REPORT = {
    "type": "object",
    "properties": {"sea_state": {"type": "string", "enum": MOODS}, "safe_to_sail": {"type": "boolean"}},
    "required": ["sea_state", "safe_to_sail"],
    "additionalProperties": False,
}


@dataclass(frozen=True)
class Model:
    """A workload, as its clients meet it."""

    client: Client
    settings: Workload
    names: tuple[str, ...]
    through_gateway: bool
    context: int | None = None

    @property
    def api(self) -> Api:
        return self.settings.api or Api()

    def effort(self, asked: str | None = None) -> str | None:
        """Return the fields to send for a client's effort. Without a gateway, its rewriting is done here."""
        rules = self.api.effort or Effort()
        if self.through_gateway or (level := asked or rules.default) is None:
            return asked
        return rules.map.get(level, level)

    @property
    def in_full(self) -> Json:
        """The fields of a request whose whole answer is needed."""
        room = min(ROOM_TO_THINK, self.context // 2) if self.context else ROOM_TO_THINK
        return {"max_tokens": room, "reasoning_effort": self.effort()}


async def run_check(
    name: str, model: Model, question: Question | None = None, level: str | None = None
) -> CheckOutcome:
    """Run a check or one of the workload's questions. `level` takes the place of a question's own effort."""
    question, scores = question or model.settings.expect.questions.get(name), list[int]()
    try:
        if question:
            seen = await questions.ask(
                model.client, question, model.effort(level or question.effort), scores.append
            )
        else:
            seen = await CHECKS[name](model)
        outcome = CheckOutcome(name, "ok", seen)
    except WrongAnswer as wrong:
        outcome = CheckOutcome(name, "fail", str(wrong), wrong.remedy)
    except NoAnswer as silence:
        outcome = CheckOutcome(name, "unknown", str(silence), "see `sparkctl status` and `sparkctl logs`")
    return replace(
        outcome, effort=level, right=next(iter(scores), None), asked=question.repeat if question else None
    )


async def names(model: Model) -> str:
    listed = await model.client.cards()
    for name in model.names:
        if name not in listed:
            raise WrongAnswer(f'/v1/models does not list "{name}", only {", ".join(listed) or "nothing"}')
        for ask in (model.client.chat, model.client.stream):
            if (given := (await ask(user("Hi"), model=name, max_tokens=2)).model) != name:
                raise WrongAnswer(f'a request for "{name}" was answered as "{given}"')
    unserved = model.api.aliases and not model.through_gateway
    note = "; only the gateway serves `api.aliases`" if unserved else ""
    return f"answers as {', '.join(model.names)}{note}"


async def streaming(model: Model) -> str:
    reply = await model.client.stream(user("Write a long story."), max_tokens=3 * FEW_TOKENS)
    for seen, lack in (
        (reply.arrivals, "no text"),
        (reply.finish, "no `finish_reason`"),
        (reply.tokens, "no `usage`, though `stream_options.include_usage` asked for it"),
        (reply.done, "no `[DONE]` at its end"),
    ):
        if not seen:
            raise WrongAnswer(f"the stream had {lack}")
    if len(reply.arrivals) == 1 and (reply.tokens or 0) > 2 * FEW_TOKENS:
        raise WrongAnswer(f"all {reply.tokens} tokens came in one chunk")
    return f"{reply.tokens} tokens in {len(reply.arrivals)} chunks, with usage"


async def tools(model: Model) -> str:
    # Only what the profile promises: without `drop_strict`, Flare refuses it by design.
    strict = {"strict": True} if model.through_gateway and model.api.drop_strict else {}
    function = {"name": "get_weather", "description": "The weather in a city now.", "parameters": CITY}
    fields = {"tools": [{"type": "function", "function": function | strict}], **model.in_full}
    question = user("What is the weather in Oslo now? Use the tool.")
    _weather_call(await model.client.stream(question, **fields))
    call = _weather_call(await model.client.chat(question, **fields))
    called = {"role": "assistant", "content": "", "tool_calls": [call]}
    result = {"role": "tool", "tool_call_id": call["id"], "content": '{"celsius": 17}'}
    if "17" not in (said := _whole(await model.client.stream(question, called, result, **fields))):
        raise WrongAnswer(f'the tool gave 17 degrees, and the model said "{excerpt(said)}"')
    return f"called a{' strict' if strict else ''} tool, streamed and not, and used its result"


def _weather_call(reply: Reply) -> Json:
    if not reply.calls:
        raise WrongAnswer(
            f'no tool was called; the model said "{excerpt(_whole(reply))}"',
            "see that `args` turns on the engine's tool-call parser for this model",
        )
    call = next(iter(reply.calls.values()))
    name, arguments = call["function"]["name"], call["function"]["arguments"]
    if name != "get_weather" or not isinstance(_object_in(arguments).get("city"), str):
        raise WrongAnswer(f"the call was {excerpt(name)}({excerpt(arguments)}), not get_weather with a city")
    if not call["id"]:
        raise WrongAnswer("the call has no id")
    if reply.finish != "tool_calls":
        raise WrongAnswer(f'the call finished as "{reply.finish}"')
    return call


async def json_schema(model: Model) -> str:
    # The prompt has no word of the schema, so only an engine that enforces it can pass.
    wanted = {"type": "json_schema", "json_schema": {"name": "report", "strict": True, "schema": REPORT}}
    reply = await model.client.stream(user("Describe the sea."), response_format=wanted, **model.in_full)
    _whole(reply)
    report = _object_in(reply.text)
    fits = report.get("sea_state") in MOODS and isinstance(report.get("safe_to_sail"), bool)
    if not fits or len(report) > 2:
        raise WrongAnswer(f'the schema was ignored; the model said "{excerpt(reply.text)}"')
    return "the reply kept to a schema that the prompt did not mention"


async def effort(model: Model) -> str:
    rules, taken, refused = model.api.effort or Effort(), [], []
    for level in dict.fromkeys([*USUAL_EFFORTS, *rules.map, *filter(None, [rules.default])]):
        label = f"{level} (as {rules.map[level]})" if level in rules.map else level
        try:
            sent = model.effort(level)
            reply = await model.client.chat(user("Hi"), reasoning_effort=sent, max_tokens=FEW_TOKENS)
            if not reply.finish:
                raise WrongAnswer("the reply is empty")
            taken.append(label)
        except WrongAnswer as wrong:
            refused.append(f"{label}: {wrong}")
    if refused:
        raise WrongAnswer(
            "; ".join(refused), "map that effort to a level that the model takes, with `api.effort.map`"
        )
    return f"takes {', '.join(taken)}"


async def vision(model: Model) -> str:
    for colour in COLOURS:
        picture = {"type": "image_url", "image_url": {"url": square(colour)}}
        question = {"type": "text", "text": "What colour is this picture? Answer in one word."}
        said = _whole(await model.client.stream(user([picture, question]), **model.in_full))
        if [name for name in COLOURS if name in said.lower()] != [colour]:
            raise WrongAnswer(f'shown a {colour} square, the model said "{excerpt(said)}"')
    return f"told a {' from a '.join(COLOURS)} square"


async def batching(model: Model) -> str:
    """Check that requests run together. A lone request comes before and after each batch, since one slow one
    would look like a gain.
    """
    batches = [measure(await send_batch(model.client, 1, BATCH_TOKENS))]
    for _ in range(BATCH_TRIES):
        replies = await send_batch(model.client, BATCH, BATCH_TOKENS)
        batches += [measure(replies), measure(await send_batch(model.client, 1, BATCH_TOKENS))]
        at_once, gain = most_at_once(replies), batching_gain(batches)
        seen = f"{at_once} of {BATCH} requests ran at once, at {gain:.1f} times the speed of one"
        if at_once > 1 and gain >= MIN_GAIN:
            return seen
    raise WrongAnswer(seen, "see that `args` does not hold the engine to one request or slot")


def _whole(reply: Reply) -> str:
    if reply.finish == "length":
        raise WrongAnswer(f'the reply had not ended after {reply.tokens} tokens: "{excerpt(reply.text)}"')
    return reply.visible


def _object_in(text: str) -> Json:
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        return {}
    return value if isinstance(value, dict) else {}


CHECKS: Mapping[str, Callable[[Model], Awaitable[str]]] = {
    check.__name__: check for check in (names, streaming, tools, json_schema, effort, vision, batching)
}
