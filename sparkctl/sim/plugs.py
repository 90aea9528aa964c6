"""Smart plugs that answer as their makers' firmware does. They know nothing of sockets, so any clock will do.

Shelly follows https://shelly-api-docs.shelly.cloud, Tasmota its support_command.ino and `HandleHttpCommand`, and
Home Assistant https://developers.home-assistant.io/docs/api/rest.
"""

import base64
import hashlib
import json
import re
import urllib.parse
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

SECRET = "simulated plug&secret"


@dataclass
class Outlet:
    clock: Callable[[], float]
    on_switch: Callable[[bool], None]
    load: Callable[[], float]
    """The watts that flow while it is on."""
    is_on: bool = True
    flips_at: float | None = None
    history: list[tuple[float, bool]] = field(default_factory=list)

    def switch(self, on: bool, flip_after: float | None = None) -> None:
        self.flips_at = self.clock() + flip_after if flip_after else None
        if on != self.is_on:
            self.is_on = on
            self.history.append((self.clock(), on))
            self.on_switch(on)

    def tick(self) -> None:
        if self.flips_at is not None and self.clock() >= self.flips_at:
            self.switch(not self.is_on)

    @property
    def watts(self) -> float:
        return self.load() if self.is_on else 0.0


class Request(NamedTuple):
    method: str
    target: str
    headers: Mapping[str, str]
    body: bytes = b""

    @property
    def path(self) -> str:
        return self.target.partition("?")[0]

    @property
    def query(self) -> dict[str, str]:
        return dict(urllib.parse.parse_qsl(self.target.partition("?")[2]))


class Response(NamedTuple):
    status: int
    document: Any = None
    challenge: str = ""

    @property
    def body(self) -> bytes:
        return (self.document if isinstance(self.document, str) else json.dumps(self.document)).encode()


class SimPlug:
    KIND: str

    def __init__(self, outlet: Outlet, number: int, secret: str) -> None:
        self.outlet, self.secret, self.mac = outlet, secret, f"0200000000{number:02X}"

    def answer(self, request: Request) -> Response:
        raise NotImplementedError

    @classmethod
    def setting(cls, url: str, secret_file: str) -> dict[str, str]:
        """Return what cluster.yaml says of it."""
        return {cls.KIND: url, "password_file": secret_file}


class ShellyGen1(SimPlug):
    KIND = "shelly"

    def answer(self, request: Request) -> Response:
        outlet, query = self.outlet, request.query
        if request.path == "/shelly":
            return Response(200, {"type": "SHPLG-S", "mac": self.mac, "auth": True, "num_outputs": 1})
        login = base64.b64encode(f"admin:{self.secret}".encode()).decode()
        if request.headers.get("Authorization") != f"Basic {login}":
            return Response(401, "401 Unauthorized", 'Basic realm="Shelly"')
        if request.path == "/relay/0" and "turn" in query:
            if query["turn"] not in ("on", "off", "toggle"):
                return Response(400, "Bad turn!")
            on = not outlet.is_on if query["turn"] == "toggle" else query["turn"] == "on"
            outlet.switch(on, float(query.get("timer", 0)))
        relay = {"ison": outlet.is_on, "has_timer": outlet.flips_at is not None, "overpower": False}
        meter = {"power": outlet.watts, "is_valid": True, "counters": [0.0, 0.0, 0.0], "total": 0}
        pages = {"/relay/0": relay, "/meter/0": meter, "/status": {"relays": [relay], "meters": [meter]}}
        return Response(200, pages[request.path]) if request.path in pages else Response(404, "Not Found")


class ShellyGen2(SimPlug):
    KIND = "shelly"
    NONCE = "60dc59c6"

    def answer(self, request: Request) -> Response:
        outlet, query, name = self.outlet, request.query, f"shellyplusplugs-{self.mac.lower()}"
        if request.path == "/shelly":
            return Response(
                200, {"id": name, "mac": self.mac, "gen": 2, "auth_en": True, "auth_domain": name}
            )
        if not self._is_admin(request, name):
            challenge = f'Digest qop="auth", realm="{name}", nonce="{self.NONCE}", algorithm=SHA-256'
            return Response(401, "", challenge)
        if query.get("id") != "0":
            return Response(500, {"code": -105, "message": "Argument 'id' not found!"})
        if request.path == "/rpc/Switch.GetStatus":
            return Response(200, {"id": 0, "source": "http", "output": outlet.is_on, "apower": outlet.watts})
        if request.path == "/rpc/Switch.Set" and query.get("on") in ("true", "false"):
            was_on = outlet.is_on
            outlet.switch(query["on"] == "true", float(query.get("toggle_after", 0)))
            return Response(200, {"was_on": was_on})
        return Response(404, "Not Found")

    def _is_admin(self, request: Request, realm: str) -> bool:
        def hashed(text: str) -> str:
            return hashlib.sha256(text.encode()).hexdigest()

        pairs = re.findall(r'(\w+)=(?:"([^"]*)"|([^,\s]+))', request.headers.get("Authorization", ""))
        said = {name: quoted or bare for name, quoted, bare in pairs}
        first, second = hashed(f"admin:{realm}:{self.secret}"), hashed(f"{request.method}:{request.target}")
        expected = hashed(f"{first}:{self.NONCE}:{said.get('nc')}:{said.get('cnonce')}:auth:{second}")
        return (said.get("username"), said.get("response")) == ("admin", expected)


class Tasmota(SimPlug):
    KIND = "tasmota"
    HAS_TIMED_POWER = True

    def answer(self, request: Request) -> Response:
        query = request.query
        if request.path != "/cm":
            return Response(404, "File Not Found")
        if (query.get("user"), query.get("password")) != ("admin", self.secret):
            return Response(401, {"WARNING": "Need user=<username>&password=<password>"})
        command, _, data = query.get("cmnd", "").lower().partition(" ")
        return Response(200, self._run(command, data.strip()))

    def _run(self, command: str, data: str) -> dict[str, Any]:
        outlet = self.outlet
        if command == "timedpower" and not data and self.HAS_TIMED_POWER:
            left = outlet.flips_at and round(1000 * (outlet.flips_at - outlet.clock()))
            return {"TimedPower": [{"Remaining": left, "Command": "Power1 1"}] if left else "Empty"}
        if command == "timedpower1" and data and self.HAS_TIMED_POWER:
            milliseconds, _, start = data.partition(",")
            outlet.switch(start not in ("0", "off"), int(milliseconds) / 1000)
        elif command in ("power", "power1") and data:
            outlet.switch(data in ("1", "on"))
        elif command not in ("power", "power1") and (command, data) != ("status", "0"):
            return {"Command": "Unknown"}
        state = {"POWER": "ON" if outlet.is_on else "OFF"}
        if command != "status":
            return state
        network = {"Mac": ":".join(re.findall("..", self.mac))}
        return {
            "StatusNET": network,
            "StatusSNS": {"ENERGY": {"Power": round(outlet.watts)}},
            "StatusSTS": state,
        }


class OldTasmota(Tasmota):
    HAS_TIMED_POWER = False


class HomeAssistant(SimPlug):
    KIND = "home_assistant"

    @classmethod
    def setting(cls, url: str, secret_file: str) -> dict[str, str]:
        entities = {"entity": "switch.spark", "watts_entity": "sensor.spark_power"}
        return {cls.KIND: url, "token_file": secret_file, **entities}

    def answer(self, request: Request) -> Response:
        if request.headers.get("Authorization") != f"Bearer {self.secret}":
            return Response(401, "401: Unauthorized")
        service = re.fullmatch(r"/api/services/switch/turn_(on|off)", request.path)
        if service and request.method == "POST":
            # An entity that it does not know is no error.
            if json.loads(request.body).get("entity_id") == "switch.spark":
                self.outlet.switch(service[1] == "on")
            return Response(200, [])
        states: dict[str, tuple[str, dict[str, str]]] = {
            "switch.spark": ("on" if self.outlet.is_on else "off", {}),
            "sensor.spark_power": (str(self.outlet.watts), {"unit_of_measurement": "W"}),
        }
        if (entity := request.path.removeprefix("/api/states/")) not in states:
            return Response(404, {"message": "Entity not found."})
        return Response(
            200, {"entity_id": entity, "state": states[entity][0], "attributes": states[entity][1]}
        )


PLUGS: dict[str, type[SimPlug]] = {
    "shelly": ShellyGen2,
    "shelly-gen1": ShellyGen1,
    "tasmota": Tasmota,
    "tasmota-old": OldTasmota,
    "home-assistant": HomeAssistant,
}
