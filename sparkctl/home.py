"""Where configuration and state live on the controller."""

import contextlib
import os
import shlex
import sys
import zlib
from pathlib import Path
from typing import NamedTuple

from sparkctl.errors import ConfigError, SparkctlError

# A Unix socket's path is limited to 108 bytes on Linux and 104 on macOS.
MAX_SOCKET_PATH_LENGTH = 100
MAX_DAEMON_LOG_BYTES = 8 * 2**20


class Home(NamedTuple):
    config: Path
    state: Path

    @classmethod
    def find(cls, folder: str | None = None) -> "Home":
        if folder:
            config = Path(folder).expanduser().resolve()
            return cls(config, config / "state")
        return cls(_xdg("XDG_CONFIG_HOME", ".config"), _xdg("XDG_STATE_HOME", ".local/state"))

    @property
    def cluster_file(self) -> Path:
        return self._yaml_file("cluster")

    @property
    def suite_file(self) -> Path:
        return self._yaml_file("suite")

    def _yaml_file(self, stem: str) -> Path:
        files = [self.config / f"{stem}.{suffix}" for suffix in ("yaml", "yml", "YAML", "YML")]
        return next((file for file in files if file.exists()), files[0])

    @property
    def database(self) -> Path:
        return self.state / "state.db"

    @property
    def history(self) -> Path:
        return self.state / "history.db"

    @property
    def lock(self) -> Path:
        return self.state / "daemon.lock"

    @property
    def daemon_key(self) -> Path:
        return self.state / "id_ed25519"

    @property
    def daemon_log(self) -> Path:
        return self.state / "daemon.log"

    @property
    def gateway(self) -> Path:
        """The folder with the gateway's routes, its log, and a lock and a socket for each of its processes."""
        return self.state / "gateway"

    @property
    def gateway_log(self) -> Path:
        return self.gateway / "gateway.log"

    @property
    def socket(self) -> Path:
        return self.socket_beside(self.lock)

    def socket_beside(self, lock: Path) -> Path:
        path = lock.with_suffix(".sock")
        if len(os.fsencode(path)) <= MAX_SOCKET_PATH_LENGTH:
            return path
        return _private(Path(f"/tmp/sparkctl-{os.getuid()}")) / f"{zlib.crc32(os.fsencode(path)):08x}.sock"

    @property
    def arguments(self) -> list[str]:
        """What leads another sparkctl process here, given the same environment."""
        return ["--home", str(self.config)] if self.state == self.config / "state" else []

    @property
    def daemon_command(self) -> list[str]:
        return self.command("daemon", "run")

    def command(self, *words: str) -> list[str]:
        return [sys.executable, "-P", "-m", "sparkctl", *self.arguments, *words]

    def no_cluster(self) -> ConfigError:
        return ConfigError(
            f"there is no {self.cluster_file}; make one with `sparkctl init HOST...`, "
            "or try simulated Sparks with `sparkctl sim start`"
        )

    def make_state(self) -> None:
        """Make the state folder, or give the one that is there and its files their modes back, as after a restore."""
        _private(self.state)
        for file in (self.lock, self.daemon_log, self.database, *self.state.glob(f"{self.database.name}-*")):
            _writable(file)
        for file in self.state.glob(f"{self.history.name}*"):
            with contextlib.suppress(SparkctlError):  # the daemon works without it
                _writable(file)


def shipped(kind: str) -> Path:
    """The shipped `profiles`, `playbooks` or `systemd` folder: in the wheel, or beside a checkout."""
    package = Path(__file__).parent
    inside = package / "shipped" / kind
    return inside if inside.is_dir() else package.parent / kind


def own_unit() -> str | None:
    """The installed systemd unit that this process runs in, which names itself."""
    return os.environ.get("SPARKCTL_UNIT")


def _xdg(variable: str, default: str) -> Path:
    base = os.environ.get(variable, "")
    return (Path(base) if os.path.isabs(base) else Path.home() / default) / "sparkctl"


def _private(folder: Path) -> Path:
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if folder.lstat().st_uid != os.getuid():
            raise SparkctlError(f"cannot use {folder}: it belongs to another user")
        folder.chmod(0o700)
    except OSError as error:
        raise SparkctlError(f"cannot use {folder}: {error.strerror}") from error
    return folder


def _writable(file: Path) -> None:
    if not file.exists():
        return
    if file.is_dir():
        raise SparkctlError(f"cannot write to {file}: it is a folder; move it away")
    try:
        if file.stat().st_mode & 0o600 != 0o600 or not os.access(file, os.R_OK | os.W_OK):
            file.chmod(0o600)
    except FileNotFoundError:  # SQLite's own files come and go
        pass
    except OSError as error:
        remedy = f"if it was made under sudo, run `sudo chown -R $USER {shlex.quote(str(file.parent))}`"
        raise SparkctlError(f"cannot write to {file}: {error.strerror}; {remedy}") from error
