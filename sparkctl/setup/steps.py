"""Which steps a node needs, to be prepared or to be put back."""

import functools
import hashlib
from pathlib import Path
from typing import NamedTuple

from sparkctl.setup.account import Account
from sparkctl.setup.as_root import FEEDER, HELPER, PANIC_FILE, WATCHDOG_STEPS, rule_file

KEY = "key"
"""The one step that needs no root."""


class SetupState(NamedTuple):
    account: Account
    needs_agent: bool
    has_key: bool


@functools.cache
def helper_text() -> str:
    return Path(__file__).with_name(HELPER.name).read_text()


@functools.cache
def feeder_text() -> str:
    return Path(__file__).with_name(FEEDER.name).read_text()


def why_no_watchdog(account: Account) -> str | None:
    if account.protection.watchdog is None:
        return "it has no watchdog device; `sudo modprobe sbsa_gwdt` there may bring one"
    if account.protection.watchdog == "another":
        return "another program holds its watchdog, so that is left alone"
    return (
        None if account.protection.can_disarm else "its watchdog could never be disarmed, so it is left alone"
    )


def steps_to_prepare(state: SetupState, watchdog: bool = False) -> list[str]:
    account, protection = state.account, state.account.protection
    is_armed = (protection.watchdog, account.feeder) == (
        "sparkctl",
        hashlib.sha256(feeder_text().encode()).hexdigest(),
    )
    needed = {
        "linger": not account.lingers,
        "helper": account.helper != hashlib.sha256(helper_text().encode()).hexdigest(),
        "rule": "rule" not in account.receipt or not account.may_run_helper,
        KEY: state.needs_agent and not state.has_key,
        "panic": watchdog
        and not ("panic" in account.receipt and protection.panic and protection.panic_on_oops),
        "watchdog": watchdog and not is_armed and not why_no_watchdog(account),
    }
    return [step for step, is_needed in needed.items() if is_needed]


def steps_to_undo(state: SetupState, only_watchdog: bool = False) -> list[str]:
    account = state.account
    if only_watchdog:
        return [step for step in WATCHDOG_STEPS if step in account.receipt]
    needed = {
        **{step: step in account.receipt for step in WATCHDOG_STEPS},
        "rule": "rule" in account.receipt,
        "helper": bool(account.receipt and account.helper) and not account.others_use_helper,
        "linger": "linger" in account.receipt,
        KEY: state.has_key,
    }
    return [step for step, is_needed in needed.items() if is_needed]


def describe(step: str, account: Account, undo: bool) -> str:
    user, rule = account.user, rule_file(account.uid)
    preparing, undoing = {
        "linger": (f"turn linger on for {user}, so that ranks outlive logins", f"turn linger off for {user}"),
        "helper": (
            f"{'replace' if account.helper else 'install'} {HELPER}, a script of six fixed actions",
            f"remove {HELPER}",
        ),
        "rule": (f"write {rule}, so that {user} may run that script alone as root", f"remove {rule}"),
        "panic": (
            f"write {PANIC_FILE}, so that a panic, an oops or a soft lockup reboots the node",
            f"remove {PANIC_FILE}, and put the earlier panic settings back",
        ),
        "watchdog": (
            f"install and start {FEEDER}, so that the node resets itself when it can start no process for a minute",
            f"disarm the watchdog, and remove {FEEDER}",
        ),
        KEY: (
            "add a key for the daemon to ~/.ssh/authorized_keys, since yours is only in an agent",
            "remove the daemon's key from ~/.ssh/authorized_keys",
        ),
    }[step]
    return undoing if undo else preparing
