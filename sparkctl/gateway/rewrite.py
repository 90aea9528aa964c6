"""What a workload's `api:` changes in a request. A field of the wrong shape is left for the engine to refuse."""

from collections.abc import Iterator
from typing import Any, TypeGuard

from sparkctl.gateway.apis import ANTHROPIC, SAMPLED, Api
from sparkctl.gateway.fields import Fields
from sparkctl.gateway.form import Form
from sparkctl.gateway.table import Rules

# Where an API has only some sampling fields, another is pinned only if the client sent it.
SAMPLING_FIELDS = {Api.RESPONSES: ("temperature", "top_p"), Api.MESSAGES: ("temperature", "top_p", "top_k")}


def rewrite(request: Fields | Form, api: Api, rules: Rules, model: str | None) -> bytes:
    """Return the body for the server. The request is not changed, since it may yet go to another workload."""
    if isinstance(request, Form):
        return request.with_field("model", model) if model else bytes(request)
    return bytes(rewrite_fields(request, api, rules, model))


def rewrite_fields(request: Fields, api: Api, rules: Rules, model: str | None) -> Fields:
    body = Fields(request.values.copy())
    if model:
        body["model"] = model
    if rules.effort or rules.efforts:
        _effort(body, api, rules)
    if rules.drop_strict and b'"strict"' in body.raw("tools"):
        _drop_strict(body, api)
    if api in SAMPLED:
        for name, value in rules.sampling.items():
            if name in SAMPLING_FIELDS.get(api, rules.sampling) or body.raw(name):
                body[name] = value
    if api is Api.CHAT and rules.both_reasoning_names and b'"reasoning' in body.raw("messages"):
        messages = body.get("messages")
        if sum(map(name_reasoning_twice, objects_in(messages))):
            body["messages"] = messages
    return body


def name_reasoning_twice(message: dict[str, Any]) -> bool:
    """Fill in the missing one of `reasoning` (vLLM) and `reasoning_content` (Flare, SGLang, llama.cpp)."""
    for given, other in (("reasoning", "reasoning_content"), ("reasoning_content", "reasoning")):
        if isinstance(message.get(given), str) and message.get(other) is None:
            message[other] = message[given]
            return True
    return False


def objects_in(value: object) -> Iterator[dict[str, Any]]:
    return (item for item in (value if isinstance(value, list) else ()) if isinstance(item, dict))


def _effort(body: Fields, api: Api, rules: Rules) -> None:
    if api is Api.CHAT:
        _chat_effort(body, rules)
    elif api is Api.RESPONSES:
        _nested_effort(body, "reasoning", rules, rules.effort)
    elif api in ANTHROPIC:
        thinking = body.get("thinking")
        chosen = isinstance(thinking, dict) and (
            "budget_tokens" in thinking or thinking.get("type") == "disabled"
        )
        _nested_effort(body, "output_config", rules, None if chosen else rules.effort)


def _chat_effort(body: Fields, rules: Rules) -> None:
    def mapped(effort: object) -> object:
        """Map an effort. A score becomes a number, since DeepSeek refuses one in quotes."""
        word = rules.efforts.get(str(effort), effort)
        return int(word) if word in (rules.effort, *rules.efforts.values()) and _is_score(word) else word

    asked, template = body.get("reasoning_effort"), body.get("chat_template_kwargs")
    if isinstance(template, dict) and template.get("reasoning_effort") is not None:
        body["chat_template_kwargs"] = template | {"reasoning_effort": mapped(template["reasoning_effort"])}
    elif asked is None:
        asked = rules.effort
    if asked is not None:
        body["reasoning_effort"] = mapped(asked)


def _nested_effort(body: Fields, name: str, rules: Rules, default: str | None) -> None:
    section = {} if (given := body.get(name)) is None else given
    if isinstance(section, dict) and (asked := section.get("effort") or default):
        effort = rules.efforts.get(str(asked), asked)
        if effort != section.get("effort") and not _is_score(effort):  # only chat takes a score
            body[name] = section | {"effort": effort}


def _is_score(effort: object) -> TypeGuard[str]:
    return isinstance(effort, str) and effort.isdecimal()


def _drop_strict(body: Fields, api: Api) -> None:
    """Remove `strict` by exact path, since a tool's own schema may have a property of that name."""
    tools = body.get("tools")
    places = list(objects_in(tools))
    if api is Api.CHAT:
        places = list(objects_in([tool.get("function") for tool in places]))
    elif api is Api.RESPONSES:
        places += [inner for tool in places for inner in objects_in(tool.get("tools"))]
    for place in places:
        place.pop("strict", None)
    body["tools"] = tools
