"""Runs the checks of `test`, on request and for `expect.tests`."""

import dataclasses
import time
from collections.abc import AsyncGenerator, Sequence

from sparkctl.cluster.context import Context
from sparkctl.cluster.engine_client import EngineClient
from sparkctl.cluster.expected_tests import note_misses, pending_tests
from sparkctl.config.suite import load_suite
from sparkctl.documents import Document
from sparkctl.errors import ConfigError, Exit, SparkctlError
from sparkctl.event_kinds import EventKind
from sparkctl.measure.checks import run_check
from sparkctl.measure.reply import NoAnswer
from sparkctl.measure.target import ModelUnderTest
from sparkctl.plan.release import Group
from sparkctl.policy.suite import checks_for, require_known_checks
from sparkctl.store.records import Launch
from sparkctl.store.result_records import CheckOutcome

PROBE_TIMEOUT = 60.0
SHOWN = ("check", "level", "message", "remedy", "effort", "right", "asked")


async def test(
    tested: ModelUnderTest,
    only: Sequence[str],
    skip: Sequence[str],
    direct: bool,
    efforts: Sequence[str] = (),
) -> AsyncGenerator[Document, None]:
    context, name = tested.context, tested.group.name
    suite, settings = load_suite(context.home), tested.placed.settings
    require_known_checks(suite, [settings], (*only, *skip))
    if not (chosen := checks_for(suite, settings, only, skip, efforts)):
        raise ConfigError("--skip leaves nothing to check")
    if efforts and not any(check.question for check in chosen):
        yield {
            "message": "warning: --effort applies only to questions, and there are none to ask; add some to suite.yaml"
        }
    checks: list[Document] = []
    try:
        async with tested.direct() if direct else tested.via_gateway() as model:
            way = "through the gateway at" if model.through_gateway else "at"
            yield {"message": f"Testing {name} {way} {model.client.url}"}
            for check in chosen:
                yield {"doing": str(check)}
                began = time.monotonic()
                verdict = await tested.abort_if_stopped(run_check(check.name, model, *check[1:]))
                # A release is judged by what clients meet.
                if verdict.level != "unknown" and not (direct and context.config.current.gateway):
                    _keep(tested, verdict)
                seen = {key: getattr(verdict, key) for key in SHOWN}
                checks.append(seen | {"seconds": round(time.monotonic() - began, 2)})
    except NoAnswer as silence:
        raise SparkctlError(f"cannot test {name}: {silence}") from None
    missed = [str(planned) for planned, check in zip(chosen, checks, strict=True) if check["level"] != "ok"]
    score = f"passed {len(checks) - len(missed)} of {len(checks)} checks"
    score += f"; not {', '.join(missed)}" if missed else ""
    context.events.record(EventKind.TESTED, score, workload=name)
    result = {"ok": not missed, "workload": name, "release": tested.release, "checks": checks}
    where = {"endpoint": model.client.url, "gateway": model.through_gateway}
    yield {"result": result | where, "exit": Exit.FAILED if missed else Exit.OK}


async def run_expected_tests(context: Context, release: int, group: Group, launch: Launch) -> bool:
    """Run the `expect.tests` that have no result yet. Return False if it has to be tried again."""
    tested, name = ModelUnderTest(context, release, group, launch), group.name
    pending = pending_tests(context, release, group)
    try:
        async with tested.via_gateway() as model:
            message = f"running `expect.tests`: {', '.join(pending)}"
            context.events.record(EventKind.TESTING, message, workload=name)
            for check in pending:
                verdict = await tested.abort_if_stopped(run_check(check, model))
                if verdict.level != "ok" and await _deserves_another_try(tested, verdict):
                    _keep(tested, dataclasses.replace(verdict, level="unknown", again=True))
                    return False
                _keep(tested, verdict)
    except (NoAnswer, SparkctlError) as error:
        context.events.record_once(EventKind.WARNING, f"cannot run {name}'s `expect.tests` for now: {error}")
        return False
    verdicts, expected = context.store.results.verdicts(release, name), group.workload.settings.expect.tests
    passed = sum(verdicts[check].level == "ok" for check in set(expected))
    message = f"passed {passed} of {len(set(expected))} of `expect.tests`"
    context.events.record(EventKind.TESTED, message, workload=name)
    return True


async def _deserves_another_try(tested: ModelUnderTest, verdict: CheckOutcome) -> bool:
    """Allow one more try if a rank died during a check. Only one, since the check may be what kills it."""
    if verdict.check in tested.context.store.results.verdicts(tested.release, tested.group.name):
        return False
    server = EngineClient(tested.context, tested.launch)
    return verdict.level == "unknown" or not (await server.completes(PROBE_TIMEOUT)).ok


def _keep(tested: ModelUnderTest, verdict: CheckOutcome) -> None:
    verdict = dataclasses.replace(verdict, time=tested.context.store.clock.wall())
    tested.context.store.results.save_verdict(tested.release, tested.group.name, verdict)
    note_misses(tested.context, tested.context.store.serving())
