"""What would bring each node back from a freeze. All of it is opt-in, so having none is no fault."""

from collections.abc import Iterator

from sparkctl.checks.input import CheckInput, Result
from sparkctl.wire.system import Protection

WATCHDOGS = {
    "sparkctl": "sparkctl feeds its watchdog",
    "another": "another program feeds its watchdog",
    "nobody": "its watchdog is not armed",
    None: "it has no watchdog",
}


def check_protection(inputs: CheckInput) -> Iterator[Result]:
    if inputs.plugs is None:
        return
    for node, _, system in inputs.inspected():
        protection, plug = system.protection, inputs.plugs.get(node)
        message = "; ".join([WATCHDOGS[protection.watchdog], _panics(protection), f"{plug or 'no'} plug"])
        message += (
            f"; {inputs.witness[1]} is its witness" if inputs.witness and inputs.witness[0] == node else ""
        )
        if plug == "unproven":
            yield Result(
                node,
                "warn",
                message,
                f"run `sparkctl power test {node}`; until that passes, sparkctl "
                "never cuts the node's power by itself",
            )
        elif plug and inputs.power_warnings:
            yield Result(
                node,
                "warn",
                "; ".join([message, *inputs.power_warnings]),
                "change that `power` setting in cluster.yaml, unless you mean it",
            )
        else:
            advice = " (`sparkctl setup --watchdog` arms it)" * (protection.watchdog == "nobody")
            yield Result(node, "ok", message.replace("not armed", f"not armed{advice}"))


def _panics(protection: Protection) -> str:
    if protection.panic is None:
        return "its panic settings cannot be read"
    if protection.panic == 0:
        return "a panic does not reboot it"
    return "a panic or an oops reboots it" if protection.panic_on_oops else "a panic reboots it"
