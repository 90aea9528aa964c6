"""Reads and switches each kind of plug. No error quotes a request or a reply, either of which may hold the secret."""

import contextlib
import hashlib
import json
import math
import os
import subprocess
import urllib.parse
import urllib.request
from collections.abc import Iterator, Mapping
from typing import Any, Protocol

from sparkctl.node.power import web
from sparkctl.wire.power import Plug, PlugReading

COMMAND_DEADLINE = 20.0
REFUSED = "it refuses the password or token"


class PlugError(Exception):
    pass


class Driver(Protocol):
    def read(self) -> PlugReading: ...

    def switch(self, on: bool) -> None: ...

    def off_for(self, seconds: int) -> None:
        """Only for a plug whose reading `has_timer`."""


def read(plug: Plug) -> PlugReading:
    try:
        with _plain_errors():
            return _driver(plug).read()
    except PlugError as error:
        return PlugReading(error=str(error))


def cut(plug: Plug, seconds: float, *, by_timer: bool) -> None:
    """Switch it off. After an error it may be off all the same."""
    with _plain_errors():
        driver = _driver(plug)
        if by_timer:
            driver.off_for(math.ceil(seconds))
        else:
            driver.switch(False)


def switch_on(plug: Plug) -> None:
    with _plain_errors():
        _driver(plug).switch(True)


def _driver(plug: Plug) -> Driver:
    if plug.kind == "shelly":
        # It needs no password, and has `gen` from the second generation on.
        about = _json(web.send(f"{plug.url}/shelly", {}))
        return (_Shelly2 if about.get("gen", 1) >= 2 else _Shelly1)(plug, about["mac"].upper())
    if plug.kind == "tasmota":
        return _Tasmota(plug)
    return _HomeAssistant(plug) if plug.kind == "home_assistant" else _Command(plug)


@contextlib.contextmanager
def _plain_errors() -> Iterator[None]:
    try:
        yield
    except web.NoAnswer as error:
        raise PlugError(str(error)) from None
    except (LookupError, TypeError, ValueError, AttributeError):
        raise PlugError("its answer is not that of this kind of plug, or it has no such outlet") from None


def _json(reply: web.Reply) -> Any:
    if reply.status in (401, 403):
        raise PlugError(REFUSED)
    if reply.status != 200:
        raise PlugError(f"it answers with status {reply.status}")
    return json.loads(reply.body)


def _watts(value: Any) -> float | None:
    with contextlib.suppress(TypeError, ValueError):
        return abs(float(value)) if math.isfinite(float(value)) else None
    return None


class _Shelly1:
    """By https://shelly-api-docs.shelly.cloud/gen1/."""

    def __init__(self, plug: Plug, mac: str) -> None:
        self.plug, self.identity = plug, f"{mac}/{plug.outlet}"

    def _get(self, path: str) -> Any:
        login = web.basic(self.plug.user, self.plug.secret) if self.plug.secret else {}
        return _json(web.send(self.plug.url + path, login))

    def read(self) -> PlugReading:
        status, outlet = self._get("/status"), self.plug.outlet
        meter: dict[str, Any] = next(iter(status.get("meters", [])[outlet:]), {})
        # A Shelly 1 has no meter, and lists one whose power is a setting. A real one has `counters`.
        watts = _watts(meter.get("power")) if "counters" in meter and meter.get("is_valid") else None
        return PlugReading(None, self.identity, status["relays"][outlet]["ison"] is True, watts, True)

    def switch(self, on: bool) -> None:
        self._get(f"/relay/{self.plug.outlet}?turn={'on' if on else 'off'}")

    def off_for(self, seconds: int) -> None:
        self._get(f"/relay/{self.plug.outlet}?turn=off&timer={seconds}")


class _Shelly2:
    """By https://shelly-api-docs.shelly.cloud/gen2/ComponentsAndServices/Switch."""

    def __init__(self, plug: Plug, mac: str) -> None:
        self.plug, self.identity = plug, f"{mac}/{plug.outlet}"

    def _call(self, method: str, arguments: str = "") -> Any:
        url = f"{self.plug.url}/rpc/{method}?id={self.plug.outlet}{arguments}"
        reply = web.send(url, {})
        if reply.status == 401 and self.plug.secret:
            reply = web.send(url, digest(reply.challenge, web.target_of(url), "admin", self.plug.secret))
        return _json(reply)

    def read(self) -> PlugReading:
        status = self._call("Switch.GetStatus")
        return PlugReading(None, self.identity, status["output"] is True, _watts(status.get("apower")), True)

    def switch(self, on: bool) -> None:
        self._call("Switch.Set", f"&on={json.dumps(on)}")

    def off_for(self, seconds: int) -> None:
        self._call("Switch.Set", f"&on=false&toggle_after={seconds}")


def digest(challenge: str, target: str, user: str, password: str, cnonce: str = "") -> dict[str, str]:
    """Answer a challenge for a GET by RFC 7616 with SHA-256, which urllib knows only from Python 3.14 on."""

    def hashed(*parts: str) -> str:
        return hashlib.sha256(":".join(parts).encode()).hexdigest()

    asked = urllib.request.parse_keqv_list(urllib.request.parse_http_list(challenge.partition(" ")[2]))
    realm, nonce, count, cnonce = asked["realm"], asked["nonce"], "00000001", cnonce or os.urandom(8).hex()
    response = hashed(hashed(user, realm, password), nonce, count, cnonce, "auth", hashed("GET", target))
    quoted = {"username": user, "realm": realm, "nonce": nonce, "uri": target, "cnonce": cnonce}
    fields = ", ".join(f'{name}="{value}"' for name, value in (quoted | {"response": response}).items())
    return {"Authorization": f"Digest {fields}, algorithm=SHA-256, qop=auth, nc={count}"}


class _Tasmota:
    """By `CmndStatus` and `CmndTimedPower` in Tasmota's support_command.ino, and its `HandleHttpCommand`."""

    def __init__(self, plug: Plug) -> None:
        self.plug, self.power = plug, f"Power{plug.outlet + 1}"

    def _command(self, text: str) -> Any:
        login = {"user": self.plug.user, "password": self.plug.secret} if self.plug.secret else {}
        query = urllib.parse.urlencode(login | {"cmnd": text}, quote_via=urllib.parse.quote)
        answer = _json(web.send(f"{self.plug.url}/cm?{query}", {"Referer": f"{self.plug.url}/"}))
        if "password" in answer.get("WARNING", ""):  # older firmware says so with status 200
            raise PlugError(REFUSED)
        return answer

    def _is_on(self, answer: Mapping[str, str]) -> bool:
        # A plug with one relay leaves its number out.
        state = answer.get(self.power.upper()) or answer["POWER" if self.plug.outlet == 0 else ""]
        return {"ON": True, "OFF": False}[state]

    def read(self) -> PlugReading:
        status = self._command("Status 0")
        power = status.get("StatusSNS", {}).get("ENERGY", {}).get("Power")
        if isinstance(power, list):
            power = next(iter(power[self.plug.outlet :]), None)
        elif "POWER2" in status["StatusSTS"]:  # one meter for several outlets
            power = None
        # Without a number it only lists the timers. Firmware that lacks it answers "Unknown".
        # It is not asked while the plug is off, so that no version of it can disturb a running timer.
        has_timer = self._is_on(status["StatusSTS"]) and "TimedPower" in self._command("TimedPower")
        identity = f"{status['StatusNET']['Mac'].upper()}/{self.plug.outlet}"
        return PlugReading(None, identity, self._is_on(status["StatusSTS"]), _watts(power), has_timer)

    def switch(self, on: bool) -> None:
        if self._is_on(self._command(f"{self.power} {int(on)}")) != on:
            raise PlugError("it did not switch")

    def off_for(self, seconds: int) -> None:
        if self._is_on(self._command(f"Timed{self.power} {seconds * 1000},0")):
            raise PlugError("it did not switch")


class _WithoutTimer:
    def __init__(self, plug: Plug) -> None:
        self.plug = plug

    def off_for(self, seconds: int) -> None:
        raise PlugError("it has no timer")


class _HomeAssistant(_WithoutTimer):
    """By https://developers.home-assistant.io/docs/api/rest."""

    def _ask(self, path: str, body: object = None) -> Any:
        headers = {"Authorization": f"Bearer {self.plug.secret}", "Content-Type": "application/json"}
        sent = None if body is None else json.dumps(body).encode()
        if (reply := web.send(f"{self.plug.url}/api/{path}", headers, sent)).status == 404:
            raise PlugError("Home Assistant has no such entity")
        return _json(reply)

    def read(self) -> PlugReading:
        if (state := self._ask(f"states/{self.plug.entity}")["state"]) not in ("on", "off"):
            raise PlugError("Home Assistant cannot reach it")
        watts = None
        if self.plug.watts_entity:
            sensor = self._ask(f"states/{self.plug.watts_entity}")
            # In kilowatts, a busy Spark would look switched off.
            watts = (
                _watts(sensor["state"]) if sensor["attributes"].get("unit_of_measurement") == "W" else None
            )
        return PlugReading(None, self.plug.entity, state == "on", watts)

    def switch(self, on: bool) -> None:
        self._ask(f"services/switch/turn_{'on' if on else 'off'}", {"entity_id": self.plug.entity})


class _Command(_WithoutTimer):
    def _run(self, word: str) -> str:
        env = os.environ | ({"SPARKCTL_PLUG_PASSWORD": self.plug.secret} if self.plug.secret else {})
        try:
            done = subprocess.run(
                [*self.plug.argv, word], input=b"", capture_output=True, env=env, timeout=COMMAND_DEADLINE
            )
        except subprocess.TimeoutExpired:
            raise PlugError(f"its command did not end within {COMMAND_DEADLINE:g}s") from None
        except OSError as error:
            raise PlugError(f"its command cannot be run: {error.strerror}") from None
        if done.returncode:
            raise PlugError(f"its command exits with {done.returncode} for `{word}`")
        return done.stdout.decode(errors="replace")

    def read(self) -> PlugReading:
        state, watts, *_ = [*self._run("status").lower().split(), "", ""]
        if state not in ("on", "off"):
            raise PlugError("its command must print `on` or `off` for `status`")
        return PlugReading(None, "command", state == "on", _watts(watts))

    def switch(self, on: bool) -> None:
        self._run("on" if on else "off")
