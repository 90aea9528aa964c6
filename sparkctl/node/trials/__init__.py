"""Tries things as a rank will meet them, before anything is stopped for it."""

from collections.abc import Callable
from typing import Any

from sparkctl.node import tcp
from sparkctl.node.trials import answers, container, memo
from sparkctl.wire.system import Outcome, TcpAttempts
from sparkctl.wire.trials import Listen, Try, TryTcp


def attempt(request: Try) -> Outcome:
    trial = request.trial
    before = memo.stamp(trial.watched)
    result = container.try_it(trial) if trial.kind == "container" else answers.ask(request)
    if result.lasts and before == memo.stamp(trial.watched):
        memo.keep(trial, result.outcome, (*trial.watched, *result.watched))
    else:
        memo.forget(trial)
    return result.outcome


HANDLERS: dict[type, Callable[[Any], object]] = {
    Try: attempt,
    TryTcp: lambda request: TcpAttempts(tcp.try_connections(request.tcp_attempts)),
    Listen: lambda request: tcp.listen(request.address),
}
