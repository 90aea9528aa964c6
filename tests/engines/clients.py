"""The ways in which the two official clients ask for text. Each takes an address and a model's name."""

import anthropic
import openai

from tests.engines.settings import FRANCE, PATIENCE

ONE_TRY = {"api_key": "unused", "max_retries": 0, "timeout": PATIENCE}


def openai_at(url):
    return openai.OpenAI(base_url=f"{url}/v1", **ONE_TRY)


def anthropic_at(url):
    return anthropic.Anthropic(base_url=url, **ONE_TRY)


def _chat(url, model, **options):
    completions = openai_at(url).chat.completions
    return completions.create(model=model, messages=FRANCE, temperature=0, max_tokens=8, **options)


def chat(url, model):
    reply = _chat(url, model)
    return reply.model, reply.choices[0].message.content


def chat_stream(url, model):
    chunks = list(_chat(url, model, stream=True))
    return chunks[-1].model, "".join(chunk.choices[0].delta.content or "" for chunk in chunks)


def response(url, model):
    reply = openai_at(url).responses.create(model=model, input=FRANCE, temperature=0, max_output_tokens=16)
    return reply.model, reply.output_text


def _message(model):
    return {"model": model, "messages": FRANCE, "max_tokens": 8, "extra_body": {"temperature": 0}}


def message(url, model):
    reply = anthropic_at(url).messages.create(**_message(model))
    return reply.model, reply.content[0].text


def message_stream(url, model):
    with anthropic_at(url).messages.stream(**_message(model)) as stream:
        reply = stream.get_final_message()
    return reply.model, reply.content[0].text


WAYS_TO_ASK = (chat, chat_stream, response, message, message_stream)
