"""The driver's version, against the profile and against the other ranks."""

from collections.abc import Iterator

from packaging.specifiers import SpecifierSet

from sparkctl.checks.input import CheckInput, Result

VALIDATED_BRANCH = "580"
# A requirement that refuses even this one asks for another branch, so the owner has chosen that.
NEWEST_VALIDATED = f"{VALIDATED_BRANCH}.999"


def branch(version: str) -> str:
    return version.partition(".")[0]


def meets(version: str, requirement: str) -> bool:
    return SpecifierSet(requirement).contains(version)


def required_drivers(inputs: CheckInput, node: str) -> dict[str, str]:
    """Return the `requires.driver` of each workload on the node that has one."""
    here = (group.workload for group in inputs.groups if node in group.nodes)
    return {placed.name: wanted for placed in here if (wanted := placed.settings.requires.driver)}


def check_driver(inputs: CheckInput) -> Iterator[Result]:
    for node, facts in inputs.reached():
        if facts.driver is None:
            yield Result(node.name, "unknown", "the driver's version could not be read")
            continue
        required = required_drivers(inputs, node.name)
        unmet = [
            f"{name} requires {wanted}"
            for name, wanted in required.items()
            if not meets(facts.driver, wanted)
        ]
        library = facts.system and facts.system.library
        if library and facts.module_version and library != facts.module_version:
            message = (
                f"the driver's libraries are {library} and the loaded module is "
                f"{facts.module_version}, so CUDA fails"
            )
            yield Result(
                node.name,
                "fail",
                message,
                f"see that `sparkctl preflight --only kernel` passes, then run `sudo reboot` on {node.name}",
            )
        elif unmet:
            message = f"the driver is {facts.driver}, and {', '.join(unmet)}"
            yield Result(
                node.name, "fail", message, "run `sparkctl play driver-upgrade`, or change `requires.driver`"
            )
        elif branch(facts.driver) != VALIDATED_BRANCH and all(
            meets(NEWEST_VALIDATED, wanted) for wanted in required.values()
        ):
            message = (
                f"the driver is {facts.driver}, and NVIDIA validates only R{VALIDATED_BRANCH} on a Spark"
            )
            remedy = (
                f'if you chose it, give the workload `requires: {{driver: "=={branch(facts.driver)}.*"}}`'
            )
            yield Result(node.name, "warn", message, f"{remedy}, which ends this warning")
        else:
            yield Result(node.name, "ok", facts.driver)


def check_match(inputs: CheckInput) -> Iterator[Result]:
    sets = [group.nodes for group in inputs.spanning()] if inputs.groups else [tuple(inputs.facts)]
    for head, *others in (nodes for nodes in sets if len(nodes) > 1):
        theirs = inputs.facts[head].driver
        for node in (head, *others):
            own = inputs.facts[node].driver
            if own is None or theirs is None:
                yield Result(
                    node,
                    "unknown",
                    "the drivers cannot be compared, because one node's version could not be read",
                )
            elif own == theirs:
                yield Result(node, "ok", own)
            else:
                # Hosts alone may differ, as long as no group spans them.
                level = "fail" if branch(own) != branch(theirs) and inputs.groups else "warn"
                yield Result(
                    node,
                    level,
                    f"the driver is {own}, and {head} has {theirs}",
                    f"install driver {theirs} on {node} and reboot it; `sparkctl play "
                    "driver-upgrade` guides you through that",
                )
