"""What a release records about each host, because it changes results and no rollback can put it back."""

from pydantic import Field

from sparkctl.config.values import Settings
from sparkctl.roce.rails import rails_of
from sparkctl.wire.facts import Facts


class Host(Settings):
    kernel: str | None = None
    cmdline: str | None = None
    driver: str | None = None
    mtu: dict[str, int] = Field(default_factory=dict)
    rails: str | None = None


def host_of(facts: Facts) -> Host:
    rails = list(rails_of(facts))
    # A link-local address may be another after each boot, and means the same.
    named = (
        f"{one.interface} at {'a link-local address' if one.subnet.is_link_local else one.address}"
        for one in rails
    )
    return Host(
        kernel=facts.kernel,
        cmdline=facts.cmdline,
        driver=facts.driver,
        mtu={rail.interface: rail.mtu for rail in rails},
        rails=None if facts.interfaces is None else " and ".join(named) or "none",
    )
