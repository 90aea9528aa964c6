"""Finds out whether this daemon would still watch the cluster after a logout and a reboot."""

import os

from sparkctl.daemon.service import Service
from sparkctl.home import Home, own_unit
from sparkctl.node.detach import lingers
from sparkctl.remote.fleet import Fleet

NO_LINGER = "the daemon ends when you log out, and a reboot does not start it; run `sudo loginctl enable-linger $USER`"
WITHOUT_SYSTEMD = "`sparkctl daemon install` needs systemd, which a Spark has and this machine lacks"


def has_systemd() -> bool:
    return os.path.isdir("/run/systemd/system")


def survival_warning(home: Home, fleet: Fleet) -> str | None:
    """Return a warning with its next step, or None if the daemon would survive. It is cheap enough for `status`."""
    service = Service.installed(home)
    if service is None or own_unit() != service.name:
        step = "run `sparkctl daemon install`" if has_systemd() else WITHOUT_SYSTEMD
        return f"the daemon does not run as a service, so a reboot would end it; {step}"
    if not service.is_enabled:
        return (
            f"{service.name} is not enabled, so the daemon would not "
            "start after a reboot; run `sparkctl daemon install`"
        )
    if not service.system and not lingers():
        return NO_LINGER
    if names := [name for name, client in fleet.items() if any(hop.needs_agent for hop in client.route)]:
        return (
            f"the daemon reaches {', '.join(names)} only through your SSH agent, "
            "which ends with your login; run `sparkctl setup`"
        )
    return None
