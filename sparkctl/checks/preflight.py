"""The verdict of `preflight`, on live facts or on saved ones."""

from collections.abc import Collection
from typing import Any

from sparkctl.checks import CHECKS, report, require_known, run_checks
from sparkctl.checks.input import CheckInput, Finding


def verdict(inputs: CheckInput, only: Collection[str], *, strict: bool) -> dict[str, Any]:
    require_known("--only", only)
    # A node that was out of reach has passed nothing, so `ssh` is always among them.
    findings = run_checks(inputs, skip=CHECKS.keys() - {*only, "ssh"} if only else ())
    idle = [name for name in dict.fromkeys(only) if all(finding.check != name for finding in findings)]
    why = (
        f"{inputs.profile} gives this check nothing to look at"
        if inputs.profile
        else "this check needs a profile to look at"
    )
    findings += [
        Finding(name, node.name, "unknown", why, None) for name in idle for node, _ in inputs.reached()
    ]
    document = {"profile": inputs.profile or None, **report(findings)}
    return document | {"ok": all(finding.level == "ok" for finding in findings)} if strict else document
