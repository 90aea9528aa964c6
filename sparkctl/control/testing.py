"""`test`, by hand and for `expect.tests`."""

import dataclasses
import time
from collections.abc import AsyncGenerator, Sequence

from sparkctl.control.expected import note_misses, owed_tests
from sparkctl.control.server import Server
from sparkctl.control.subject import Subject
from sparkctl.documents import Document
from sparkctl.errors import ConfigError, Exit, SparkctlError, suggest
from sparkctl.measure.checks import run_check
from sparkctl.measure.reply import NoAnswer
from sparkctl.store.records import Verdict

STILL_ANSWERS_WITHIN = 60.0


async def test(
    subject: Subject, only: Sequence[str], skip: Sequence[str], direct: bool
) -> AsyncGenerator[Document, None]:
    world, name = subject.world, subject.group.name
    chosen = _chosen(subject, only, skip)
    checks: list[Document] = []
    try:
        async with subject.direct() if direct else subject.as_clients_do() as model:
            way = "through the gateway at" if model.through_gateway else "at"
            yield {"message": f"Testing {name} {way} {model.client.url}"}
            for check in chosen:
                yield {"doing": check}
                began = time.monotonic()
                verdict = await subject.while_it_serves(run_check(check, model))
                # A release is judged by what clients meet.
                if verdict.level != "unknown" and not (direct and world.cluster.gateway):
                    _keep(subject, verdict)
                seen = {key: getattr(verdict, key) for key in ("check", "level", "message", "remedy")}
                checks.append(seen | {"seconds": round(time.monotonic() - began, 2)})
    except NoAnswer as silence:
        raise SparkctlError(f"cannot test {name}: {silence}") from None
    missed = [check["check"] for check in checks if check["level"] != "ok"]
    score = f"passed {len(checks) - len(missed)} of {len(checks)} checks"
    world.record("tested", score + (f"; not {', '.join(missed)}" if missed else ""), workload=name)
    result = {"ok": not missed, "workload": name, "release": subject.release, "checks": checks}
    where = {"endpoint": model.client.url, "gateway": model.through_gateway}
    yield {"result": result | where, "exit": Exit.FAILED if missed else Exit.OK}


def _chosen(subject: Subject, only: Sequence[str], skip: Sequence[str]) -> list[str]:
    settings = subject.placed.settings
    known = settings.expect.check_names
    for name in (*only, *skip):
        if name not in known:
            raise ConfigError(f'there is no check or question "{name}"; {suggest(name, known)}')
    sees = settings.vision or "vision" in settings.expect.tests
    usual = [name for name in known if name != "vision" or sees]
    if chosen := [name for name in dict.fromkeys(only or usual) if name not in skip]:
        return chosen
    raise ConfigError("--skip leaves nothing to check")


async def run_owed(subject: Subject) -> bool:
    """Supervision's part. False if it has to be tried again."""
    world, name = subject.world, subject.group.name
    owed = owed_tests(world, subject.release, subject.group)
    try:
        async with subject.as_clients_do() as model:
            world.record("testing", f"running `expect.tests`: {', '.join(owed)}", workload=name)
            for check in owed:
                verdict = await subject.while_it_serves(run_check(check, model))
                if verdict.level != "ok" and await _deserves_another_try(subject, verdict):
                    _keep(subject, dataclasses.replace(verdict, level="unknown", again=True))
                    return False
                _keep(subject, verdict)
    except (NoAnswer, SparkctlError) as error:
        world.record_once("warning", f"cannot run {name}'s `expect.tests` for now: {error}")
        return False
    verdicts, expected = (
        world.store.results.verdicts(subject.release, name),
        subject.placed.settings.expect.tests,
    )
    passed = sum(verdicts[check].level == "ok" for check in set(expected))
    world.record("tested", f"passed {passed} of {len(set(expected))} of `expect.tests`", workload=name)
    return True


async def _deserves_another_try(subject: Subject, verdict: Verdict) -> bool:
    """A rank that dies under a check is not that check's miss. Once only, since the check may be what kills it."""
    if verdict.check in subject.world.store.results.verdicts(subject.release, subject.group.name):
        return False
    server = Server(subject.world, subject.launch)
    return verdict.level == "unknown" or not (await server.completes(STILL_ANSWERS_WITHIN)).ok


def _keep(subject: Subject, verdict: Verdict) -> None:
    subject.world.store.results.save_verdict(subject.release, subject.group.name, verdict)
    note_misses(subject.world)
