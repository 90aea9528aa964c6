"""The tokens of browsers and programs, and the links that are traded for them. Only their hashes are kept."""

import dataclasses
import hashlib
import secrets
from dataclasses import dataclass

from sparkctl.errors import ConfigError, Refused
from sparkctl.store.store import Store
from sparkctl.tasks import Changes
from sparkctl.wire.codec import decode

KEY = "web-access"
LINK_LASTS = 600.0
MAX_DEVICES = MAX_LINKS = 100
# A page asks every two seconds, and each note is a write to the disk.
NOTE_USE_EVERY = 300.0


@dataclass(frozen=True)
class Device:
    id: int
    name: str
    role: str
    created: float
    used: float | None = None


@dataclass(frozen=True)
class Link:
    name: str | None
    role: str
    expires: float
    """On the steady clock."""


@dataclass
class Access:
    """Both tables are keyed by the hash of the secret."""

    devices: dict[str, Device] = dataclasses.field(default_factory=dict)
    links: dict[str, Link] = dataclasses.field(default_factory=dict)
    last_id: int = 0


class Devices:
    def __init__(self, store: Store) -> None:
        self._store, self._access = store, decode(Access, store.get(KEY) or {})
        self.revoked = Changes()

    def all(self) -> list[Device]:
        return list(self._access.devices.values())

    def device_of(self, token: str) -> Device | None:
        return self._access.devices.get(_hash(token))

    def link_of(self, code: str) -> Link | None:
        return self._unexpired_links().get(_hash(code))

    def add_link(self, role: str, name: str | None) -> str:
        """Return its code. Of too many links, the oldest goes."""
        self._require_room()
        code, link = secrets.token_urlsafe(18), Link(name, role, self._store.now() + LINK_LASTS)
        self._save(links=dict([*self._unexpired_links().items(), (_hash(code), link)][-MAX_LINKS:]))
        return code

    def add_device(self, role: str, name: str, *, for_link: str = "") -> tuple[str, Device]:
        """Return its token too. The link whose code is given is used up in the same write."""
        self._require_room()
        token = f"sparkctl_{secrets.token_urlsafe(32)}"
        device = Device(self._access.last_id + 1, name, role, self._store.clock.wall())
        self._save(
            devices=self._access.devices | {_hash(token): device},
            links={key: link for key, link in self._unexpired_links().items() if key != _hash(for_link)},
            last_id=device.id,
        )
        return token, device

    def note_use(self, token: str) -> None:
        device, now = self._access.devices[key := _hash(token)], self._store.clock.wall()
        if device.used is None or abs(now - device.used) >= NOTE_USE_EVERY:
            self._access.devices[key] = dataclasses.replace(device, used=now)
            self._store.put_if_possible(KEY, self._access)

    def revoke(self, ids: tuple[int, ...] | None) -> list[Device]:
        """Revoke these devices or, with None, every device and link."""
        for number in set(ids or ()) - {device.id for device in self.all()}:
            raise ConfigError(f"there is no device {number}; `sparkctl web devices` lists them")
        gone = [device for device in self.all() if ids is None or device.id in ids]
        self._save(
            devices={key: device for key, device in self._access.devices.items() if device not in gone},
            links={} if ids is None else self._access.links,
        )
        self.revoked.announce()
        return gone

    def _unexpired_links(self) -> dict[str, Link]:
        return {key: link for key, link in self._access.links.items() if link.expires > self._store.now()}

    def _require_room(self) -> None:
        if len(self._access.devices) >= MAX_DEVICES:
            raise Refused(
                f"{MAX_DEVICES} devices have a token, which is the limit; "
                "revoke one with `sparkctl web devices --revoke ID`"
            )

    def _save(
        self, links: dict[str, Link], devices: dict[str, Device] | None = None, last_id: int = 0
    ) -> None:
        """A change that cannot be stored is not made."""
        before = self._access
        after = Access(before.devices if devices is None else devices, links, last_id or before.last_id)
        self._store.put(KEY, after)
        self._access = after


def _hash(secret: str) -> str:
    """The secrets are long and random, so a fast hash is enough, and the time of a look-up gives nothing away."""
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()
