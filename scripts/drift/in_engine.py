"""Runs in the engines' own Python: `in_engine.py ENGINE QUESTIONS ANSWERS`, which are JSON files.

It imports nothing of sparkctl, and starts no engine.
"""

import argparse
import json
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NoReturn
from unittest.mock import MagicMock

Parse = Callable[[list[str]], object]


def vllm_parser() -> tuple[argparse.ArgumentParser, Parse]:
    from vllm.entrypoints.cli.serve import ServeSubcommand
    from vllm.utils.argparse_utils import FlexibleArgumentParser

    top, command = FlexibleArgumentParser(), ServeSubcommand()
    serve = command.subparser_init(top.add_subparsers(dest="subparser"))
    make_strict(top)
    return serve, lambda words: command.validate(top.parse_args(["serve", *words]))


def sglang_parser() -> tuple[argparse.ArgumentParser, Parse]:
    sys.modules.pop("triton", None)  # the venv hides it from vLLM, and SGLang imports it
    import transformers.utils

    # SGLang imports torchvision, which has no build for this torch. Transformers must first see it absent.
    transformers.utils.is_torchvision_available()
    for name in (
        "",
        ".io",
        ".transforms",
        ".transforms.functional",
        ".transforms.v2",
        ".transforms.v2.functional",
    ):
        sys.modules[f"torchvision{name}"] = MagicMock()
    from sglang.srt.server_args import ServerArgs

    parser = argparse.ArgumentParser()
    ServerArgs.add_cli_args(parser)
    return parser, parser.parse_args


def make_strict(parser: Any) -> None:
    """An abbreviation stops working when a flag is added, so none is taken."""

    def refuse(message: str) -> NoReturn:
        raise ValueError(message)

    parser.allow_abbrev, parser.error = False, refuse


def problems(parser: argparse.ArgumentParser, parse: Parse, questions: Any) -> Iterator[tuple[str, str]]:
    make_strict(parser)
    for name, words in questions["launches"]:
        try:
            parse(words)
        except (ValueError, TypeError) as error:
            yield name, " ".join(str(error).split())[:400]
    actions = parser._option_string_actions
    for names, spellings in questions["options"]:
        if (action := actions.get(names[0])) is None:
            yield names[0], "the parser has no such flag"
            continue
        # A switch also has its opposites, which mean something else.
        aliases = [] if action.nargs == 0 else action.option_strings
        if unknown := sorted(set(aliases) - set(names)):
            yield names[0], f"it has a name that sparkctl does not know: {', '.join(unknown)}"
        if taken := [word for word in spellings if actions.get(word, action) is not action]:
            yield names[0], f"sparkctl would take another flag for it: {', '.join(taken)}"


if __name__ == "__main__":
    engine, asked, answered = sys.argv[1:]
    found = problems(
        *{"vllm": vllm_parser, "sglang": sglang_parser}[engine](), json.loads(Path(asked).read_text())
    )
    Path(answered).write_text(json.dumps(list(found)))
