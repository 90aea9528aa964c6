"""Decides whether a request over TCP may be served: by its token, its route and its keys."""

import dataclasses
from typing import Any

from sparkctl.api.errors import ApiError, ErrorCode
from sparkctl.api.routes import Scope
from sparkctl.api.tcp import KEYS_OVER_TCP, scope_of
from sparkctl.api.web import Role
from sparkctl.daemon.web.attempts import MAX_FAILURES, Attempts
from sparkctl.store.devices import Device, Devices
from sparkctl.wire.codec import key_of


class TooManyAttempts(ApiError):
    def __init__(self, address: str, seconds: int) -> None:
        message = f"{MAX_FAILURES} wrong tokens came from {address} within a minute"
        super().__init__(ErrorCode.TOO_MANY_ATTEMPTS, message, f"try again in {seconds} s")
        self.headers = {"Retry-After": str(seconds)}


class Permissions:
    def __init__(self, devices: Devices) -> None:
        self._devices, self._attempts = devices, Attempts()

    def identify(self, token: str, address: str, *, is_link: bool = False) -> Device | None:
        """Return the device that has this token, or None for the code of a link. Refuse anything else."""
        if not token:
            raise ApiError(ErrorCode.UNAUTHORIZED, "the request has no header `Authorization: Bearer TOKEN`")
        # A device never waits: behind a proxy or a tunnel it shares its address with whoever is guessing.
        if not is_link and (device := self._devices.device_of(token)):
            self._devices.note_use(token)
            return device
        if seconds := self._attempts.seconds_to_wait(address):
            raise TooManyAttempts(address, seconds)
        if is_link and self._devices.link_of(token):
            return None
        self._attempts.note_failure(address)
        raise used_link() if is_link else ApiError(ErrorCode.UNAUTHORIZED, "the token is wrong or revoked")


def used_link() -> ApiError:
    return ApiError(
        ErrorCode.UNAUTHORIZED, "this link has been used or has expired", "`sparkctl web` prints another"
    )


def require_route(name: str, path: str, device: Device | None) -> None:
    if (scope := scope_of(name)) is Scope.SOCKET_ONLY:
        raise socket_only(path)
    if scope is not Scope.READ and not (device and device.role == Role.OPERATE):
        raise ApiError(ErrorCode.VIEW_ONLY, "this device may only look")


def require_keys(name: str, request: Any) -> None:
    for field in dataclasses.fields(request) if request else ():
        default = field.default_factory() if callable(field.default_factory) else field.default
        if key_of(field.name) not in KEYS_OVER_TCP[name] and getattr(request, field.name) != default:
            raise socket_only(f"a request with `{key_of(field.name)}`")


def socket_only(what: str) -> ApiError:
    return ApiError(ErrorCode.SOCKET_ONLY, f"{what} is served only on the daemon's Unix socket")
