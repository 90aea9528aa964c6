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
    """The keys that clients must present, one on each line, as `KEY` or `name: KEY`. Absent, none is needed."""
    allow_no_key: bool = False
    """Consent to listen beyond loopback without a key."""
    aliases: Words = ()
    """Model names that follow whichever primary model is active. A `*` in one stands for any text."""
    hold: Time | None = None
    """How long a request waits out a switch or a recovery before it gets 503. Absent, it follows the measured
    start: half as long again and a minute more, from 2 to 30 minutes."""
    idle: Time = 15 * 60.0
    """How long an engine may be silent before its request is ended. An answer that is not streamed must be whole by
    then, and a stream has no total limit."""
    on_demand: dict[Name, OnDemand] = Field(default_factory=dict)
    """Profiles that are added when a request names one of their models, and go again when they are idle."""

    @model_validator(mode="after")
    def _is_not_open_by_accident(self) -> Self:
        if not (is_loopback(split_address(self.listen)[0]) or self.api_key_file or self.allow_no_key):
            advice = "set `api_key_file`, or say `allow_no_key: true`"
            raise SettingError(("listen",), f"{self.listen} would let anyone on the network in; {advice}")
        if self.idle <= 0:
            raise SettingError(("idle",), "must be more than 0s")
        return self


class Effort(Settings):
    default: Word | None = None
    """The effort of a request that names none. Absent, the model's own default holds."""
    map: dict[str, Word] = Field(default_factory=dict)
    """What clients ask for, and what the model is asked for in its place."""


class Sampling(Settings):
    temperature: Annotated[Number, Field(ge=0)] | None = None
    """Absent, the client's value holds, as with each of these."""
    top_p: Annotated[Number, Field(gt=0, le=1)] | None = None
    """The share of probability that tokens are drawn from."""
    top_k: int | None = None
    """How many of the likeliest tokens are drawn from."""
    min_p: Annotated[Number, Field(ge=0, le=1)] | None = None
    """The least probability of a token, as a share of the likeliest one's."""
    presence_penalty: Number | None = None
    """Against tokens that have appeared."""
    frequency_penalty: Number | None = None
    """Against tokens, by how often they have appeared."""
    repetition_penalty: Number | None = None
    """A factor against repeated tokens, where 1 is none."""
    seed: int | None = None
    """The seed of every request."""


class Api(Settings):
    aliases: Words = ()
    """The model names under which the gateway serves this workload, besides the workload's own. A `*` in one
    stands for any text."""
    effort: Effort | None = None
    """A default reasoning effort, and a map of efforts. Absent, effort passes untouched."""
    drop_strict: bool = False
    """Removes `strict` from tools, for an engine that rejects it."""
    sampling: Sampling | None = None
    """Values that replace the client's. Absent, none does."""
    both_reasoning_names: bool = True
    """Gives reasoning text as `reasoning` and as `reasoning_content`, in replies and in replayed history."""
