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


def host_of(facts: Facts) -> Host:
    mtu = {rail.interface: rail.mtu for rail in rails_of(facts)}
    return Host(kernel=facts.kernel, cmdline=facts.cmdline, driver=facts.driver, mtu=mtu)
