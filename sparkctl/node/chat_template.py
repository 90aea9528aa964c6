"""Finds the file in which a model keeps its chat template."""

import contextlib
import json
from collections.abc import Callable
from typing import Any

from sparkctl.node.weights import layout
from sparkctl.wire.chat_template import FindChatTemplate, TemplateFile

OWN_FILES = ("chat_template.jinja", "chat_template.json")
TOKENIZER = "tokenizer_config.json"


def find(request: FindChatTemplate) -> TemplateFile:
    model = layout.locate(request.model)
    if own := next((name for name in OWN_FILES if name in model.names), None):
        return TemplateFile(own)
    with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
        if TOKENIZER in model.names and json.loads((model.folder / TOKENIZER).read_bytes())["chat_template"]:
            return TemplateFile(TOKENIZER)
    return TemplateFile(None)


HANDLERS: dict[type, Callable[[Any], object]] = {FindChatTemplate: find}
