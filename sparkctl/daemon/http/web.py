"""The handlers that give out, list and revoke access over TCP."""

import contextvars
from typing import NamedTuple

from sparkctl.api import web as api
from sparkctl.api.errors import ApiError, ErrorCode
from sparkctl.config.web import Web
from sparkctl.daemon.assembly import Daemon
from sparkctl.daemon.http.route import Handler
from sparkctl.daemon.web.permissions import used_link
from sparkctl.errors import ConfigError, SparkctlError
from sparkctl.store.devices import LINK_LASTS, Device
from sparkctl.tasks import poll

LISTENS_WITHIN = 10.0
# A browser names several of these in its `User-Agent`, and the first of ours that it names is the true one.
BROWSERS = {"Edg": "Edge", "Firefox": "Firefox", "FxiOS": "Firefox", "Chrom": "Chrome", "CriOS": "Chrome"}
BROWSERS |= {"Safari": "Safari"}
SYSTEMS = ("iPhone", "iPad", "Android", "Windows", "Mac", "Linux")


class Caller(NamedTuple):
    token: str
    user_agent: str


CALLER = contextvars.ContextVar[Caller]("caller")
"""It is set only for a request over TCP."""


async def link(daemon: Daemon, request: api.AccessRequest) -> api.Link:
    settings, code = await _listening(daemon), daemon.devices.add_link(request.role, request.name)
    # A browser keeps what follows `#` to itself, so the code reaches no proxy's log.
    url = f"{settings.page_url}#code={code}"
    return api.Link(url, request.role, daemon.context.store.clock.wall() + LINK_LASTS)


async def token(daemon: Daemon, request: api.AccessRequest) -> api.Token:
    settings = await _listening(daemon)
    secret, device = daemon.devices.add_device(request.role, request.name or "a program")
    return api.Token(secret, settings.page_url, _described(device))


async def devices(daemon: Daemon) -> api.Devices:
    return api.Devices(tuple(map(_described, daemon.devices.all())))


async def revoke(daemon: Daemon, request: api.Revocation) -> api.Devices:
    return api.Devices(tuple(map(_described, daemon.devices.revoke(None if request.all else request.ids))))


async def sign_in(daemon: Daemon) -> api.Token:
    caller, settings = _caller(), await _listening(daemon)
    if (found := daemon.devices.link_of(caller.token)) is None:  # another request has just used it
        raise used_link()
    name = found.name or name_of_browser(caller.user_agent)
    secret, device = daemon.devices.add_device(found.role, name, for_link=caller.token)
    return api.Token(secret, settings.page_url, _described(device))


async def session(daemon: Daemon) -> api.Device:
    if (device := daemon.devices.device_of(_caller().token)) is None:
        raise ApiError(ErrorCode.UNAUTHORIZED, "the token has just been revoked")
    return _described(device)


async def sign_out(daemon: Daemon) -> api.Device:
    daemon.devices.revoke(((device := await session(daemon)).id,))
    return device


def name_of_browser(user_agent: str) -> str:
    browser = next((name for mark, name in BROWSERS.items() if mark in user_agent), "a browser")
    return next((f"{browser} on {system}" for system in SYSTEMS if system in user_agent), browser)


def _caller() -> Caller:
    if (caller := CALLER.get(None)) is None:
        raise ApiError(ErrorCode.INVALID_REQUEST, "this route is about a token, and the Unix socket has none")
    return caller


def _described(device: Device) -> api.Device:
    return api.Device(device.id, device.name, api.Role(device.role), device.created, device.used)


async def _listening(daemon: Daemon) -> Web:
    """Wait for the listener, since cluster.yaml may have been saved a moment ago."""
    context = daemon.context
    context.config.read_or_last_valid()
    if (settings := context.config.current.web or context.config.read().web) is None:
        file = context.home.cluster_file
        raise ConfigError(f"the web page is off; to turn it on, add the line `web: {{}}` to {file}")
    async for _ in poll(LISTENS_WITHIN):
        if daemon.web_tried == settings:
            if problem := context.problems.get("web"):
                raise SparkctlError(problem)
            return settings
    raise SparkctlError(
        f"the daemon has not begun to listen on {settings.listen}; see {context.home.daemon_log}"
    )


HANDLERS: dict[str, Handler] = {
    "web_link": link,
    "web_token": token,
    "devices": devices,
    "revoke": revoke,
    "sign_in": sign_in,
    "session": session,
    "sign_out": sign_out,
}
