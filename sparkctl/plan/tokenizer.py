"""Says whether a model lacks the tokenizer that its engine will look for."""

import posixpath
import re
from collections.abc import Iterable

from sparkctl.plan.release import PlacedWorkload

# The files that hold a vocabulary. `tokenizer_config.json` does not.
VOCABULARY = re.compile(r"tokenizer\.json|tekken\.json|vocab\.(json|txt)|.*\.(model(\..+)?|tiktoken|spm)")
# With one of these, vLLM and SGLang take the tokenizer from elsewhere, or need none.
OWN_TOKENIZER = re.compile(r"--(tokenizer([-_]path)?|skip[-_]tokenizer[-_]init|config)(=.*)?")


def needs_tokenizer(placed: PlacedWorkload) -> bool:
    settings = placed.of_rank(0)
    flags = (word for word in settings.args if isinstance(word, str))
    is_own_command = placed.engine.name in ("vllm", "sglang") and not settings.command
    return is_own_command and not any(map(OWN_TOKENIZER.fullmatch, flags))


def lacks_tokenizer(files: Iterable[str]) -> bool:
    """A GGUF file has its vocabulary inside it, and a diffusion pipeline has several or none."""
    names = set(map(posixpath.basename, files))
    is_checkpoint = "config.json" in names and "model_index.json" not in names
    return is_checkpoint and not any(VOCABULARY.fullmatch(name) or name.endswith(".gguf") for name in names)
