"""Root on a node, through Fabric and a password.

Fabric reads no configuration and decides nothing here. It repeats a login that has just worked: the same
hosts, the same key, and only the host key that was verified then.
"""

import contextlib
import functools
import io
import json
import logging
import shlex
import socket
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import asyncssh
import fabric
import paramiko
from invoke.config import Config
from invoke.context import Context
from invoke.exceptions import Failure, ResponseNotAccepted, ThreadException
from invoke.watchers import StreamWatcher
from paramiko.agent import AgentSSH
from paramiko.auth_strategy import AuthSource, AuthStrategy, InMemoryPrivateKey, NoneAuth
from paramiko.pkey import UnknownKeyType

from sparkctl.remote import bundle
from sparkctl.remote.errors import AgentError, Unreachable
from sparkctl.remote.ssh import LOGIN_DEADLINE, Hop

DEADLINE = 90.0
PROMPT = "@sparkctl-password:"
LOADER = f'print("{bundle.SEND.decode()}",flush=True);{bundle.LOADER}'
BROKEN = (OSError, EOFError, ValueError, paramiko.SSHException, UnknownKeyType, ThreadException)

# Paramiko's own thread would print a traceback for what is reported here in one line.
logging.getLogger("paramiko").addHandler(logging.NullHandler())


class WrongPassword(AgentError):
    pass


class _PromptResponder(StreamWatcher):
    """A second prompt means a wrong password, in every language and with sudo-rs too."""

    def __init__(self, password: str | None, program: str) -> None:
        # Invoke gives each stream's thread its own copy: the prompt comes on one, and SEND on the other.
        self.answers = {PROMPT: password and f"{password}\n", bundle.SEND.decode(): program}

    def submit(self, stream: str) -> Iterator[str]:
        if stream.count(PROMPT) > 1 or (PROMPT in stream and self.answers.get(PROMPT, True) in (None, "")):
            raise ResponseNotAccepted
        for cue in [cue for cue in self.answers if cue in stream]:
            yield self.answers.pop(cue) or ""


class Sudo:
    def __init__(self, route: Sequence[Hop]) -> None:
        """With no route, on this machine."""
        self.password: str | None = None
        self._route = route
        self._shell: Context | None = None
        self._opened = contextlib.ExitStack()

    def close(self) -> None:
        self._opened.close()
        self._shell = None

    def call(self, function: Callable[..., object], *arguments: object) -> Any:
        # The last two words are only for sudo's log. `-k` keeps sudo from remembering the password.
        python = ["python3", *bundle.PYTHON_FLAGS, LOADER, "sparkctl-setup", function.__name__]
        command = shlex.join(["sudo", "-k", "-S", "-p", PROMPT, *python])
        answers = _PromptResponder(self.password, bundle.call_line(function, arguments, None).decode())
        try:
            self._shell = self._shell or self._open()
            run = functools.partial(self._shell.run, hide=True, warn=True, in_stream=False, encoding="utf-8")
            done = run(command, watchers=[answers], timeout=DEADLINE)
        except Failure as failure:
            if isinstance(failure.reason, ResponseNotAccepted):
                message = "sudo refused the password" if self.password else "sudo wants a password"
                raise WrongPassword(message) from None
            raise Unreachable(f"sudo did not finish within {DEADLINE:g}s") from None
        except BROKEN as error:
            raise Unreachable(f"the connection for sudo failed: {' '.join(str(error).split())}") from error
        assert done is not None
        for line in done.stdout.splitlines():
            if line.startswith(marker := bundle.RESULT.decode()):
                return json.loads(line.removeprefix(marker))
        said = done.stderr.rpartition(PROMPT)[2].strip().splitlines() or [f"exit code {done.exited}"]
        raise AgentError(f"sudo did not run it: {said[-1]}")

    def _open(self) -> Context:
        connection = None
        for hop in self._route:
            connection = self._opened.enter_context(self._connection(hop, connection))
            connection.open()
        return connection or Context(Config({"run": {"shell": "/bin/sh"}}, lazy=True))

    def _connection(self, hop: Hop, jump: fabric.Connection | None) -> fabric.Connection:
        target = hop.target
        options: dict[str, object] = {"auth_strategy": _SingleSource(self._source(hop))}
        if target.proxy_command:
            options["sock"] = paramiko.ProxyCommand(shlex.join(["/bin/sh", "-c", target.proxy_command]))
        config = fabric.Config(lazy=True, ssh_config=paramiko.SSHConfig())
        connection = fabric.Connection(
            target.host,
            target.user,
            target.port,
            config,
            gateway=jump,
            connect_timeout=LOGIN_DEADLINE,
            connect_kwargs=options,
        )
        # Fabric's default accepts any host key.
        connection.client.set_missing_host_key_policy(paramiko.RejectPolicy())
        kind = hop.host_key.get_algorithm()
        verified = paramiko.PKey.from_type_string(kind, hop.host_key.public_data)
        name = target.host if target.port == 22 else f"[{target.host}]:{target.port}"
        connection.client.get_host_keys().add(name, kind, verified)
        return connection

    def _source(self, hop: Hop) -> AuthSource:
        user, identity = hop.target.user, hop.identity
        if identity is None:
            return NoneAuth(user)
        if identity.file:
            key = read_key(identity.file)
            if identity.pair.has_cert:
                key.load_certificate(paramiko.Message(identity.pair.public_data))
            return InMemoryPrivateKey(user, key)
        line = self._opened.enter_context(socket.socket(socket.AF_UNIX))
        line.connect(hop.target.agent or "")
        for held in _Agent(line).get_keys():
            if held.blob == identity.pair.public_data:
                # Or Paramiko would send only the key inside a certificate.
                held.inner_key = None  # type: ignore[attr-defined]
                return InMemoryPrivateKey(user, held)
        raise Unreachable("the SSH agent no longer holds the key; `ssh-add` it")


def read_key(file: Path) -> paramiko.PKey:
    """Read a private key through asyncssh, as the login did, since Paramiko does not know PKCS#8."""
    key = asyncssh.read_private_key(file)
    key.set_comment("sparkctl")  # Paramiko misreads an unpadded key that ends in an empty comment
    kinds: dict[str, type[paramiko.PKey]] = {"ssh-ed25519": paramiko.Ed25519Key, "ssh-rsa": paramiko.RSAKey}
    kind = kinds.get(key.get_algorithm(), paramiko.ECDSAKey)
    return kind.from_private_key(io.StringIO(key.export_private_key("openssh").decode()))


class _Agent(AgentSSH):
    """Paramiko's own class knows only SSH_AUTH_SOCK, and not IdentityAgent."""

    def __init__(self, line: socket.socket) -> None:
        super().__init__()
        self._connect(line)  # type: ignore[attr-defined]


class _SingleSource(AuthStrategy):
    def __init__(self, source: AuthSource) -> None:
        super().__init__(paramiko.SSHConfig())
        self.source = source

    def get_sources(self) -> Iterator[AuthSource]:
        yield self.source
