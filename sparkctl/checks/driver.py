"""The driver's version, against the profile and against the other ranks."""

from collections.abc import Iterator

from packaging.specifiers import SpecifierSet

from sparkctl.checks.input import CheckInput, Result

VALIDATED_BRANCH = "580"


def branch(version: str) -> str:
    return version.partition(".")[0]


def check_driver(inputs: CheckInput) -> Iterator[Result]:
    for node, facts in inputs.reached():
        if facts.driver is None:
            yield Result(node.name, "unknown", "the driver's version could not be read")
            continue
        unmet = [
            f"{group.workload.name} requires {wanted}"
            for group in inputs.groups
            if node.name in group.nodes
            and (wanted := group.workload.settings.requires.driver)
            and not SpecifierSet(wanted).contains(facts.driver)
        ]
        library = facts.system and facts.system.library
        if library and facts.module_version and library != facts.module_version:
            message = (
                f"the libraries are {library} and the loaded module is {facts.module_version}, so CUDA fails"
            )
            yield Result(node.name, "fail", message, "see that `kernel` is ok, then run `sudo reboot` there")
        elif unmet:
            message = f"the driver is {facts.driver}, and {', '.join(unmet)}"
            yield Result(
                node.name, "fail", message, "run `sparkctl play driver-upgrade`, or change `requires.driver`"
            )
        elif branch(facts.driver) != VALIDATED_BRANCH:
            yield Result(
                node.name, "warn", f"{facts.driver}; NVIDIA validates only R{VALIDATED_BRANCH} on a Spark"
            )
        else:
            yield Result(node.name, "ok", facts.driver)


def check_match(inputs: CheckInput) -> Iterator[Result]:
    sets = [group.nodes for group in inputs.spanning()] if inputs.groups else [tuple(inputs.facts)]
    for head, *others in (nodes for nodes in sets if len(nodes) > 1):
        theirs = inputs.facts[head].driver
        for node in (head, *others):
            own = inputs.facts[node].driver
            if own is None or theirs is None:
                yield Result(node, "unknown", "a driver's version could not be read")
            elif own == theirs:
                yield Result(node, "ok", own)
            else:
                # Hosts alone may differ, as long as no group spans them.
                level = "fail" if branch(own) != branch(theirs) and inputs.groups else "warn"
                yield Result(
                    node,
                    level,
                    f"the driver is {own}, and {head} has {theirs}",
                    f"install {theirs} there and reboot; `sparkctl play driver-upgrade` guides it",
                )
