"""How one build of an engine differs from a sound one, from `SIMULATED_BUILD` in its environment."""

from typing import NamedTuple

from .rank import Failure

VARIABLE = "SIMULATED_BUILD"


class Traits(NamedTuple):
    speed: int = 400
    """Tokens a second for one request."""
    tokens_per_chunk: int = 1
    efforts: str = ""
    """The only levels that its template takes, with commas between them."""
    wrong_every: int = 0
    thinks: bool = False
    ignores_schema: bool = False
    ignores_tools: bool = False
    blind: bool = False
    no_usage: bool = False
    wrong_name: bool = False
    no_batching: bool = False
    takes_turns: bool = False
    """It serves requests side by side, and gains nothing by it."""
    task: str = ""
    """What the model does in place of completing text: `embed`, `rerank`, `classify` or `transcribe`."""
    no_template: bool = False
    vocabulary: str = ""
    """A file that chat needs, as gpt-oss does. It is looked for again at each request."""
    repeats: str = ""
    """The one token that it emits, whatever it is asked."""
    on_cpu: bool = False
    """For Ollama, as is `no_models`."""
    no_models: bool = False

    def changed_by(self, text: str) -> "Traits":
        """`text` is words such as `no-batching speed=50`."""
        traits = self
        for word in text.split():
            name, _, value = word.partition("=")
            field = name.replace("-", "_")
            kind = type(self._field_defaults.get(field))
            if kind not in (bool, int, str) or (kind is int and not (value.isdecimal() and int(value))):
                raise Failure(f"error: {VARIABLE} cannot have '{word}'", 2)
            traits = traits._replace(**{field: kind(value or True)})
        return traits
