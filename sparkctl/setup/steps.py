"""Which steps a node needs, to be prepared or to be put back."""

import functools
import hashlib
from pathlib import Path
from typing import NamedTuple

from sparkctl.setup.account import Account
from sparkctl.setup.as_root import HELPER, rule_file

KEY = "key"
"""The one step that needs no root."""


class SetupState(NamedTuple):
    account: Account
    needs_agent: bool
    has_key: bool


@functools.cache
def helper_text() -> str:
    return Path(__file__).with_name(HELPER.name).read_text()


def steps_to_prepare(state: SetupState) -> list[str]:
    account = state.account
    needed = {
        "linger": not account.lingers,
        "helper": account.helper != hashlib.sha256(helper_text().encode()).hexdigest(),
        "rule": "rule" not in account.receipt or not account.may_run_helper,
        KEY: state.needs_agent and not state.has_key,
    }
    return [step for step, is_needed in needed.items() if is_needed]


def steps_to_undo(state: SetupState) -> list[str]:
    account = state.account
    needed = {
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
            f"{'replace' if account.helper else 'install'} {HELPER}, a script of five fixed actions",
            f"remove {HELPER}",
        ),
        "rule": (f"write {rule}, so that {user} may run that script alone as root", f"remove {rule}"),
        KEY: (
            "add a key for the daemon to ~/.ssh/authorized_keys, since yours is only in an agent",
            "remove the daemon's key from ~/.ssh/authorized_keys",
        ),
    }[step]
    return undoing if undo else preparing
