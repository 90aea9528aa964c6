"""The text of a home's unit: a shipped one, with this user's paths filled in."""

import getpass
import os
import re

from sparkctl.daemon.service import Service
from sparkctl.errors import Refused
from sparkctl.home import shipped


def unit_text(service: Service) -> str:
    home = service.home
    program, *arguments = home.daemon_command
    words = [quoted(program), *(quoted(word.replace("$", "$$")) for word in arguments)]
    # A service does not get the shell's XDG settings.
    folders = {"XDG_CONFIG_HOME": home.config.parent, "XDG_STATE_HOME": home.state.parent}
    variables = [] if home.arguments else [quoted(f"{name}={folder}") for name, folder in folders.items()]
    replaced = {"ExecStart": " ".join(words), "User": getpass.getuser()}
    added = {
        "Environment": variables,
        "After": [f"user@{os.getuid()}.service"],  # which starts the agent for `ssh: local`
        "ReadWritePaths": [quoted(str(home.state))],
    }

    def fill(line: str) -> str:
        key = line.partition("=")[0]
        return f"{key}={replaced[key]}" if key in replaced else " ".join([line, *added.get(key, [])])

    template = shipped("systemd") / ("sparkctl-system.service" if service.system else "sparkctl.service")
    return "\n".join([service.heading, *map(fill, template.read_text().splitlines()), ""])


def quoted(word: str) -> str:
    if not word.isprintable():
        raise Refused(f"cannot put {word!r} in a unit; use a path without control characters")
    if re.fullmatch(r"[\w/.=-]+", word, re.ASCII):
        return word
    return '"' + re.sub(r'["\\]', r"\\\g<0>", word).replace("%", "%%") + '"'
