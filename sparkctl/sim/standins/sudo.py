"""Stand-ins for sudo, visudo and loginctl. Nothing gains any right: root's files are under the Spark's own root."""

import os
import re
import subprocess
import sys
from getopt import GetoptError, getopt
from pathlib import Path

from .hardware import Hardware

PASSWORD = "spark"
PASSWORD_TRIES = 3
HELPER = "usr/local/sbin/sparkctl-helper"
VM_VALUES = {"drop_caches": range(1, 4), "compact_memory": range(1, 2), "min_free_kbytes": range(2**31)}


def main(hardware: Hardware, words: list[str]) -> int:
    try:
        pairs, command = getopt(words, "nkSp:")
    except GetoptError as error:
        return _fail(f"sudo: {error}")
    options, program = dict(pairs), command[0] if command else ""
    if not {"-n", "-S"} & set(options):
        return _fail("sudo: a terminal is required to read the password")
    if "no-sudo" in hardware.read()["faults"] and not _has_rule(hardware, program):
        if "-n" in options:
            return _fail("sudo: a password is required")
        if not _is_told_password(options.get("-p", "[sudo] password for spark: ")):
            return _fail(f"sudo: {PASSWORD_TRIES} incorrect password attempts")
    os.environ |= environment(hardware)
    if command in (["true"], ["/usr/bin/true"]):
        return 0
    if program in ("systemctl", "nvidia-smi"):
        from . import nvidia_smi, systemctl

        tool = systemctl if program == "systemctl" else nvidia_smi
        return int(tool.main(hardware, command[1:], as_root=True))
    if program == "python3" and "sparkctl-setup" in command:  # it finds every path under SPARKCTL_HOST_ROOT
        hardware.note("sudo", call=command[-1])
        os.execv(sys.executable, [sys.executable, *command[1:]])
    if program == str(hardware.root / HELPER):
        return _run_helper(hardware, command)
    if len(command) == 2 and program in ("tee", "/usr/bin/tee"):
        return _tee(hardware, command[1])
    return _fail(f"sudo: a simulated Spark does not run this: {' '.join(command)}")


def environment(hardware: Hardware) -> dict[str, str]:
    """What a program that runs as the Spark's root has."""
    return {
        "SUDO_UID": str(os.getuid()),
        "SPARKCTL_HOST_ROOT": str(hardware.root),
        "HOME": str(hardware.folder / "home"),
        "PATH": f"{hardware.folder / 'bin'}:/usr/bin:/bin",
    }


def _has_rule(hardware: Hardware, program: str) -> bool:
    rules = (file.read_text() for file in hardware.root.glob("etc/sudoers.d/[!.]*"))
    return any(f"NOPASSWD: {program}\n" in rule for rule in rules)


def _is_told_password(prompt: str) -> bool:
    for _ in range(PASSWORD_TRIES):
        print(prompt, end="", file=sys.stderr, flush=True)
        typed = b""
        # A byte at a time, as sudo reads it, since the rest of the input is the command's.
        while (letter := os.read(0, 1)) not in (b"", b"\n"):
            typed += letter
        if typed == PASSWORD.encode():
            return True
        print("Sorry, try again.", file=sys.stderr)
    return False


def _run_helper(hardware: Hardware, command: list[str]) -> int:
    """Run the installed script with the Spark's /proc and tools, never this machine's."""
    script = Path(command[0]).read_text().replace("/proc/", '"$SPARKCTL_HOST_ROOT"/proc/')
    script = re.sub(r"(?m)^PATH=.*", "", script)
    code = subprocess.run(["/bin/sh", "-c", script, *command]).returncode
    hardware.tick()
    with hardware.edit():  # another tick may be obeying the write just now
        return code


def _tee(hardware: Hardware, path: str) -> int:
    target = Path(path).resolve()
    if target not in [(hardware.root / "proc/sys/vm" / name).resolve() for name in VM_VALUES]:
        return _fail(f"sudo: a simulated Spark does not write to {path}")
    value = sys.stdin.read()
    sys.stdout.write(value)
    if not value:
        return 0
    if not value.strip().isdecimal() or int(value) not in VM_VALUES[target.name]:
        return _fail(f"tee: {path}: Invalid argument")
    with hardware.edit():  # under the lock, so that a tick cannot take half of the write
        target.write_text(value)
    hardware.tick()
    return 0


def visudo(hardware: Hardware, words: list[str]) -> int:
    """Knows comments, includes and rules of the form `who HOST=(AS) ...`."""
    for number, line in enumerate(Path(words[-1]).read_text().splitlines(), 1):
        if not re.fullmatch(r"|# .*|@include.*|\S+ \w+=\(\S+\) .+", line):
            return _fail(f"{words[-1]}:{number}:1: syntax error")
    print(f"{words[-1]}: parsed OK")
    return 0


def loginctl(hardware: Hardware, words: list[str]) -> int:
    """Linger is only a file here, since a simulated Spark has no user manager."""
    folder = hardware.root / "var/lib/systemd/linger"
    match words:
        case ["list-users"]:
            print("No users.")
        case ["enable-linger", user] if "SUDO_UID" in os.environ:
            folder.mkdir(parents=True, exist_ok=True)
            (folder / user).touch()
        case ["disable-linger", user] if "SUDO_UID" in os.environ:
            (folder / user).unlink(missing_ok=True)
        case _:
            return _fail("loginctl: a simulated Spark only turns linger on and off, as root")
    return 0


def _fail(message: str) -> int:
    print(message, file=sys.stderr)
    return 1
