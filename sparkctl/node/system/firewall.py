"""Reads whether a firewall is on, from the files that every user may read. Its rules are root's alone."""

import os

from sparkctl.node import host


def active() -> str | None:
    """Names the firewall that turns away whatever it has no rule for."""
    if (host.setting("ENABLED", [host.host_path("/etc/ufw/ufw.conf")]) or "").lower() == "yes":
        policy = host.setting("DEFAULT_INPUT_POLICY", [host.host_path("/etc/default/ufw")])
        if (policy or "").upper() != "ACCEPT":
            return "ufw"
    marks = ("/run/systemd/units/invocation:firewalld.service", "/run/firewalld.pid")
    enabled = "/etc/systemd/system/multi-user.target.wants/firewalld.service"
    return "firewalld" if any(os.path.lexists(host.host_path(mark)) for mark in (*marks, enabled)) else None
