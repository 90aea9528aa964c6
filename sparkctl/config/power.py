"""`power:`, `witness:` and `heartbeat:` in `cluster.yaml`, and each node's plug."""

import urllib.parse
from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, model_validator

from sparkctl.config.arguments import Argv
from sparkctl.config.values import ControllerFile, Name, SettingError, Settings, Time, Word
from sparkctl.units import show_time
from sparkctl.wire.power import Rules

KINDS = ("shelly", "tasmota", "home_assistant", "command")
USUAL = Rules()
MAX_OFF_FOR = 3600.0
# The keys that only some kinds take.
KINDS_BY_KEY = {
    "outlet": ("shelly", "tasmota"),
    "user": ("shelly", "tasmota"),
    "password_file": ("shelly", "tasmota", "command"),
    "token_file": ("home_assistant",),
    "entity": ("home_assistant",),
    "watts_entity": ("home_assistant",),
}


def _address(text: str) -> str:
    """Check a plug's address. The error does not quote it, since it may hold a password."""
    try:
        url = urllib.parse.urlsplit(text.strip() if "://" in text else f"http://{text.strip()}")
        is_valid = (
            url.scheme in ("http", "https") and url.hostname and url.port != 0 and " " not in url.netloc
        )
    except ValueError:
        is_valid = False
    if not is_valid:
        raise ValueError("expected an address such as http://192.0.2.21")
    if url.username or url.password or url.query or url.fragment:
        raise ValueError("give the address alone; a password goes in `password_file`")
    return f"{url.scheme}://{url.netloc.lower()}{url.path.rstrip('/')}"


Address = Annotated[str, AfterValidator(_address)]


class NodePlug(Settings):
    """The smart plug that feeds one node. It has exactly one of `shelly`, `tasmota`, `home_assistant` and `command`."""

    shelly: Address | None = None
    """The address of a Shelly of any generation."""
    tasmota: Address | None = None
    """The address of a plug that runs Tasmota."""
    home_assistant: Address | None = None
    """The address of Home Assistant. It needs `entity` and `token_file`."""
    command: Argv | None = None
    """Your own program on the controller, which gets `status`, `off` or `on` as its last argument."""
    outlet: Annotated[int, Field(ge=0, le=31)] | None = None
    """The outlet of a power strip, counted from 0. The default is the first."""
    user: Word | None = None
    """The plug's user name. The default is `admin`."""
    password_file: ControllerFile | None = None
    """A file with the plug's password. A `command` gets it in SPARKCTL_PLUG_PASSWORD."""
    token_file: ControllerFile | None = None
    """A file with a long-lived access token of Home Assistant."""
    entity: Annotated[str, Field(pattern=r"^switch\.[a-z0-9_]+$")] | None = None
    """The plug in Home Assistant, such as `switch.spark_b`."""
    watts_entity: Annotated[str, Field(pattern=r"^sensor\.[a-z0-9_]+$")] | None = None
    """The plug's power sensor in Home Assistant, in watts, such as `sensor.spark_b_power`."""

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if len(kinds := [kind for kind in KINDS if getattr(self, kind)]) != 1:
            found = " and ".join(kinds) or "none"
            raise ValueError(f"a plug takes exactly one of {', '.join(KINDS)}; this has {found}")
        for key, takers in KINDS_BY_KEY.items():
            if getattr(self, key) is not None and kinds[0] not in takers:
                raise SettingError((key,), f"does not go with `{kinds[0]}`")
        if self.home_assistant and not (self.entity and self.token_file):
            raise ValueError("`home_assistant` needs `entity` and `token_file`")
        return self

    @property
    def kind(self) -> str:
        return next(kind for kind in KINDS if getattr(self, kind))

    @property
    def url(self) -> str:
        return self.shelly or self.tasmota or self.home_assistant or ""

    @property
    def secret_file(self) -> str | None:
        return self.password_file or self.token_file

    @property
    def place(self) -> tuple[object, ...]:
        """Identify the outlet. Two settings that switch the same outlet give the same value."""
        return self.kind, self.url, self.outlet or 0, self.entity, self.command

    @property
    def label(self) -> str:
        """Name the plug. A command's arguments are left out, since a password may be among them."""
        which = self.entity or (f"outlet {self.outlet}" if self.outlet else "")
        return " ".join(filter(None, [self.kind, self.command[0] if self.command else self.url, which]))


class Power(Settings):
    after: Time = USUAL.after
    """How long a node must be silent before its power is cut, or idle before a stuck clock is cured."""
    off_for: Time = USUAL.off_for
    """How long the power stays off. A second cut within `window` lasts 3⅓ times as long."""
    limit: Annotated[int, Field(ge=0, le=100)] = USUAL.limit
    """How many times within `window` sparkctl may cut each node's power by itself. With 0, only `sparkctl power
    cycle` does.
    """
    window: Time = USUAL.window
    """The period over which `limit` counts the cuts."""
    cure_stuck_clock: bool = False
    """Shut an idle node down and cut its power when its GPU is stuck at a low clock."""

    @model_validator(mode="after")
    def _sensible(self) -> Self:
        for key in ("after", "off_for", "window"):
            if getattr(self, key) < 1:
                raise SettingError((key,), "must be at least 1s")
        if self.off_for > MAX_OFF_FOR:
            raise SettingError(("off_for",), f"can be {show_time(MAX_OFF_FOR)} at most")
        return self

    @property
    def rules(self) -> Rules:
        return Rules(self.after, self.off_for, self.limit, self.window)

    @property
    def warnings(self) -> list[str]:
        risks = {
            "after": "sparkctl may cut the power of a node that is only slow, or is rebooting",
            "off_for": "the power may not be off for long enough to cure a stuck clock",
            "window": "a node that keeps freezing has its power cut more often",
        }
        return [
            f"`power.{key}` is {show_time(value)}, below the usual {show_time(usual)}, so {risk}"
            for key, risk in risks.items()
            if (value := getattr(self, key)) < (usual := getattr(USUAL, key))
        ]


class Witness(Settings):
    """`witness: NODE` is short for this."""

    node: Name
    """The node that watches the Spark on which the daemon runs."""
    url_file: ControllerFile | None = None
    """A file with a URL to which the witness posts its messages as plain text. By default it uses the `ntfy` and
    `json` receivers of `notify`.
    """

    @model_validator(mode="before")
    @classmethod
    def _only_a_name(cls, value: Any) -> Any:
        return {"node": value} if isinstance(value, str) else value


class Heartbeat(Settings):
    url_file: ControllerFile
    """A file with a URL, which is requested each minute while supervision runs."""
