"""`gateway:` in `cluster.yaml`, and `api:` in a workload."""

from typing import Annotated, Self

from pydantic import AfterValidator, Field, model_validator

from sparkctl.address import is_loopback, split_address
from sparkctl.config.values import ControllerFile, Name, SettingError, Settings, Time, Word, Words


def _address(text: str) -> str:
    split_address(text)
    return text


Listen = Annotated[Word, AfterValidator(_address)]
Number = Annotated[float, Field(allow_inf_nan=False)]


class OnDemand(Settings):
    idle: Time = 15 * 60.0
    """How long the profile stays after its last request."""

    @model_validator(mode="after")
    def _stays_a_while(self) -> Self:
        if self.idle <= 0:
            raise SettingError(("idle",), "must be more than 0s")
        return self


class Gateway(Settings):
    listen: Listen = "127.0.0.1:4000"
    """HOST:PORT on the controller. A port alone is on loopback."""
    api_key_file: ControllerFile | None = None
    """A file of the keys that clients must present, one on each line, as `KEY` or `name: KEY`. Without it, no key
    is needed.
    """
    allow_no_key: bool = False
    """Lets the gateway listen beyond loopback without a key."""
    aliases: Words = ()
    """Model names that follow whichever primary model is active. A `*` in one stands for any text."""
    hold: Time | None = None
    """How long a request waits for a switch or a recovery to end before it gets 503. The default is one and a
    half times the model's measured start plus a minute, and from 2 to 30 minutes.
    """
    idle: Time = 15 * 60.0
    """How long an engine may be silent before its request is ended. An answer that is not streamed must be whole by
    then, and a stream has no total limit."""
    on_demand: dict[Name, OnDemand] = Field(default_factory=dict)
    """Profiles that sparkctl adds when a request names one of their models, and stops again when they are idle."""

    @model_validator(mode="after")
    def _is_not_open_by_accident(self) -> Self:
        if not (is_loopback(split_address(self.listen)[0]) or self.api_key_file or self.allow_no_key):
            advice = "set `api_key_file`, or set `allow_no_key: true` if you want that"
            raise SettingError(("listen",), f"{self.listen} would let anyone on the network in; {advice}")
        if self.idle <= 0:
            raise SettingError(("idle",), "must be more than 0s")
        return self


class Effort(Settings):
    default: Word | None = None
    """The effort for a request that names none. Without it, the model's own default holds."""
    map: dict[str, Word] = Field(default_factory=dict)
    """Maps each effort that a client may ask for to the one that the model gets, such as `{high: xhigh}`."""


class Sampling(Settings):
    temperature: Annotated[Number, Field(ge=0)] | None = None
    """How random the choice of tokens is. Like each of these keys, it replaces the client's value only if it is
    set.
    """
    top_p: Annotated[Number, Field(gt=0, le=1)] | None = None
    """The share of probability that tokens are drawn from."""
    top_k: int | None = None
    """How many of the likeliest tokens are drawn from."""
    min_p: Annotated[Number, Field(ge=0, le=1)] | None = None
    """The least probability of a token, as a share of the likeliest one's."""
    presence_penalty: Number | None = None
    """A penalty for tokens that have already appeared."""
    frequency_penalty: Number | None = None
    """A penalty for tokens that grows with how often they have appeared."""
    repetition_penalty: Number | None = None
    """A factor that penalises repeated tokens, where 1 is no penalty."""
    seed: int | None = None
    """The seed of every request."""


class Api(Settings):
    aliases: Words = ()
    """The model names under which the gateway serves this workload, besides the workload's own. A `*` in one
    stands for any text."""
    effort: Effort | None = None
    """A default reasoning effort, and a map of efforts. Without it, the client's effort is passed on unchanged."""
    drop_strict: bool = False
    """Removes `strict` from tools, for an engine that rejects it."""
    sampling: Sampling | None = None
    """Sampling values that replace the client's. By default none is replaced."""
    both_reasoning_names: bool = True
    """Gives reasoning text as `reasoning` and as `reasoning_content`, in replies and in replayed history."""
