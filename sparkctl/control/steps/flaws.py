"""Looks for what makes a running server unusable. A flaw means `degraded`, and is never a reason to relaunch."""

import contextlib
import sqlite3
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from sparkctl.cluster.context import Context
from sparkctl.cluster.engine_client import Answer, EngineClient
from sparkctl.engines import ollama_api
from sparkctl.event_kinds import EventKind
from sparkctl.plan.needs import needs_of
from sparkctl.plan.release import PlacedWorkload
from sparkctl.policy import cpu, repetition, routes
from sparkctl.policy.repetition import Said, Trial
from sparkctl.policy.routes import CHAT, COMPLETIONS, GENERATING
from sparkctl.remote.errors import AgentError, Unreachable
from sparkctl.store.records import Launch
from sparkctl.wire.chat_template import FindChatTemplate
from sparkctl.wire.facts import Facts
from sparkctl.wire.requests import HttpReply

# The kinds in `Launch.flaws` are these, and the path of a route that fails.
REPEATS, ON_CPU = "repeats", "cpu:"
Verdicts = dict[str, str | None]
"""By kind: the reason, or None for one that was seen to be untrue. What could not be seen is left out."""


class Examination(NamedTuple):
    answer: Answer
    verdicts: Verdicts
    route: str | None = None
    """The route to hold it to from now on. It is None if the server stopped answering half-way."""


async def examine(server: EngineClient, placed: PlacedWorkload, timeout: float) -> Examination:
    """Look for flaws in a server's answers. A sound model is asked twice, for 18 tokens in all."""
    answer, known = await server.completes(timeout), server.launch.route
    if not answer.ok or not (route := answer.route):
        refusal: Verdicts = {known: f"it refuses requests: {answer.detail}"} if known and answer.final else {}
        return Examination(answer, refusal)
    verdicts: Verdicts = {kind: None for kind in server.launch.flaws if kind.startswith("/")}
    if route == COMPLETIONS and answer.chat_refusal:
        # It may have become ready between the two questions.
        again = await server.ask(CHAT, timeout)
        if routes.is_busy(again):
            return Examination(answer, {})
        if routes.is_answer(CHAT, again):
            route = CHAT
        else:
            verdicts[CHAT] = await _chat_flaw(server, placed, again)
    if route in GENERATING:
        try:
            token = await _repeated_token(server, route, timeout)
        except TimeoutError:
            return Examination(answer, verdicts)
        verdicts[REPEATS] = None if token is None else repetition.verdict(token)
    return Examination(answer, verdicts, CHAT if verdicts.get(CHAT) else route)


async def _chat_flaw(server: EngineClient, placed: PlacedWorkload, refusal: HttpReply) -> str | None:
    """Return what is wrong with the chat route. A base model has no chat, so it has no such flaw."""
    failure = routes.describe(CHAT, refusal)
    if server.launch.route == CHAT or not routes.may_be_a_base_model(refusal):
        return f"its chat route fails: {failure}"
    head, file = server.launch.places[0], None
    with contextlib.suppress(Unreachable, AgentError):
        client = server.context.nodes[head.node]
        if model := needs_of(placed, head.rank, await client.login(), pinned=True).model:
            file = (await client.ask(FindChatTemplate(model))).name
    why = routes.why_it_should_chat(placed.of_rank(head.rank), file)
    return why and f"its chat route fails, although {why}: {failure}"


async def _repeated_token(server: EngineClient, route: str, timeout: float) -> str | None:
    """Raises TimeoutError if the server is too busy to say."""

    async def ask(trial: Trial) -> Said | None:
        # A server may fix the temperature, and refuse any other.
        for sampling in ({"temperature": trial.temperature}, {}):
            asked = routes.completion(trial.route, server.model, trial.prompt, repetition.TOKENS, **sampling)
            if routes.is_busy(reply := await server.request(trial.route, asked, timeout)):
                raise TimeoutError
            if said := repetition.said_in(reply):
                return said
        return None

    async def all_loop(trials: Sequence[Trial], *, in_words: bool = False) -> str | None:
        token = None
        for trial in trials:
            token = repetition.repeated_token(said) if (said := await ask(trial)) else None
            if token is None or (in_words and not token.strip()):
                return None
        return token

    first = repetition.FIRST[route]
    if await all_loop([first]) is None:
        return None
    token = await all_loop([trial for trial in repetition.PLAIN if trial != first])
    return await all_loop(repetition.SAMPLED, in_words=True) if token is None and route == CHAT else token


def judge_devices(
    placed: PlacedWorkload, launch: Launch, facts: Mapping[str, Facts], own_words: Mapping[str, str | None]
) -> Verdicts:
    """Look for an engine on the CPU. `own_words` has, by node, the line in which a rank said so."""
    verdicts: Verdicts = {}
    for place in launch.places:
        if (own := facts.get(place.node)) is None or _is_meant_for_cpu(placed, launch, place.rank):
            continue
        settings = placed.of_rank(place.rank)
        if evidence := cpu.evidence_of_cpu(settings, place.id, own, own_words.get(place.node)):
            verdicts[ON_CPU + place.node] = cpu.verdict(place.node, evidence)
        elif cpu.is_on_gpu(place.id, own):
            verdicts[ON_CPU + place.node] = None
    return verdicts


def judge_ollama(placed: PlacedWorkload, launch: Launch, loaded: str) -> Verdicts:
    """Look for Ollama on the CPU in `/api/ps`, since it has nothing on the GPU until it loads a model."""
    head, has_gpu = launch.places[0], ollama_api.has_gpu(ollama_api.models_in(loaded) or [])
    if has_gpu is None or _is_meant_for_cpu(placed, launch, head.rank):
        return {}
    evidence = "/api/ps shows no part of a loaded model there"
    return {ON_CPU + head.node: None if has_gpu else cpu.verdict(head.node, evidence)}


def _is_meant_for_cpu(placed: PlacedWorkload, launch: Launch, rank: int) -> bool:
    """A head that offloads nothing leaves its workers' GPUs unused too."""
    return any(cpu.asks_for_cpu(placed.of_rank(one)) for one in (rank, launch.places[0].rank))


def note(context: Context, launch: Launch, verdicts: Verdicts, route: str | None = None) -> None:
    """Stores what has changed about a serving launch. The first wording of a flaw stands while it lasts."""
    changed = {kind: why for kind, why in verdicts.items() if bool(why) != (kind in launch.flaws)}
    if not changed and route in (None, launch.route):
        return
    for stored in (one for one in context.store.serving() if one.id == launch.id):
        for kind, why in changed.items():
            if why and kind not in stored.flaws:
                stored.flaws[kind] = why
                context.events.record(EventKind.DEGRADED, why, workload=launch.group)
            elif not why and kind in stored.flaws:
                stored.flawed_until = context.now()
                message = f"this problem has cleared: {stored.flaws.pop(kind)}"
                context.events.record(EventKind.CLEARED, message, workload=launch.group)
        stored.route = route or stored.route
        try:
            context.store.save(stored)
        except sqlite3.OperationalError as error:
            context.problems.report_error(f"cannot record the state of {launch.group}", error)
        launch.flaws, launch.route = stored.flaws, stored.route
        context.changes.announce()
