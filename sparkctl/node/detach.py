"""Starts one of the node's own processes so that it outlives the agent and its SSH session."""

import getpass
import os
import subprocess
import sys
import threading

from sparkctl.node import host

# systemd-oomd kills a whole unit for stalls that any load causes, and would take the keeper with its rank.
SPARED_BY_OOMD = "ManagedOOMPreference=omit"


def lingers() -> bool:
    return host.host_path(f"/var/lib/systemd/linger/{getpass.getuser()}").exists()


def detach(*arguments: str, unit: str | None, properties: tuple[str, ...] = ()) -> None:
    """Start the process as a transient user unit where the user lingers, else as a session of its own.

    Without linger the user's manager ends at logout and would take its units along.
    """
    argv = [sys.executable, "-I", "-S", os.path.abspath(sys.argv[0]), *arguments]
    env = {"PATH": host.search_path(), "HOME": os.path.expanduser("~")}
    if root := os.environ.get(host.ROOT_VARIABLE):
        env[host.ROOT_VARIABLE] = root
    if unit and lingers() and _start_unit(unit, argv, env, properties):
        return
    in_own_session(argv, os.environ | env)


def in_own_session(argv: list[str], env: dict[str, str]) -> "subprocess.Popen[bytes]":
    null = subprocess.DEVNULL
    process = subprocess.Popen(
        argv, env=env, stdin=null, stdout=null, stderr=null, cwd="/", start_new_session=True
    )
    threading.Thread(target=process.wait, daemon=True).start()
    return process


def _start_unit(unit: str, argv: list[str], env: dict[str, str], properties: tuple[str, ...]) -> bool:
    options = [f"--property={setting}" for setting in (*properties, SPARED_BY_OOMD)]
    return host.run(as_user_unit(unit, argv, env, *options), timeout=10, env=user_manager()).code == 0


def as_user_unit(unit: str, argv: list[str], env: dict[str, str], *more: str) -> list[str]:
    options = ["--user", "--quiet", "--collect", f"--unit={unit}", "--property=LimitMEMLOCK=infinity", *more]
    options += [f"--setenv={name}={value}" for name, value in env.items()]
    # systemd would take a dollar in an argument for one of its variables.
    return ["systemd-run", *options, "--", argv[0], *(word.replace("$", "$$") for word in argv[1:])]


def user_manager() -> dict[str, str]:
    """What leads to the user's systemd from outside a login."""
    return {"XDG_RUNTIME_DIR": f"/run/user/{os.getuid()}"}
