"""Whether this daemon would still watch the cluster after a logout and a reboot."""

import os

from sparkctl.daemon.service import Service
from sparkctl.home import Home, own_unit
from sparkctl.node.detach import lingers
from sparkctl.remote.fleet import Fleet

NO_LINGER = "the daemon ends when you log out, and a reboot does not start it; run `sudo loginctl enable-linger $USER`"
ON_A_SPARK = "to keep watch overnight, install sparkctl on a Spark and run `sparkctl daemon install` there"


def has_systemd() -> bool:
    return os.path.isdir("/run/systemd/system")


def survival_warning(home: Home, fleet: Fleet) -> str | None:
    """A sentence with the next step, or None if it would. Cheap enough for every `status`."""
    if not has_systemd():
        return f"the daemon does not run as a service, and this machine has no systemd; {ON_A_SPARK}"
    service = Service.installed(home)
    if service is None or own_unit() != service.name:
        return "the daemon does not run as a service, so a reboot would end it; run `sparkctl daemon install`"
    if not service.is_enabled:
        return f"{service.name} is not enabled, so a reboot would end it; run `sparkctl daemon install`"
    if not service.system and not lingers():
        return NO_LINGER
    if names := [name for name, client in fleet.items() if any(hop.needs_agent for hop in client.route)]:
        return (
            f"the daemon reaches {', '.join(names)} only through your SSH agent, "
            "which ends with your login; run `sparkctl setup`"
        )
    return None
