"""Finds the secrets that the daemon knows, so that they can be masked."""

import contextlib
import dataclasses
from collections.abc import Iterator
from pathlib import Path

from sparkctl.cluster.context import Context
from sparkctl.cluster.secrets import MAX_BYTES, read_secret, secrets_of
from sparkctl.config.placeholders import fill_early
from sparkctl.errors import ConfigError
from sparkctl.evidence.redaction import named_secrets
from sparkctl.gateway.keys import read_keys
from sparkctl.plan.release import PlacedWorkload


def known_secrets(context: Context) -> Iterator[str]:
    """Also those of earlier launches, whose logs and events are still here."""
    yield from context.config.current.notify
    if (gateway := context.config.current.gateway) and gateway.api_key_file:
        with contextlib.suppress(OSError), Path(gateway.api_key_file).open("rb") as file:
            yield file.read(MAX_BYTES).decode(errors="replace").lstrip("\ufeff")
        with contextlib.suppress(ConfigError):
            yield from read_keys(gateway.api_key_file)
    cluster = context.config.current
    files = [node.power.secret_file for node in cluster.nodes if node.power]
    files += [one.url_file for one in (cluster.witness, cluster.heartbeat) if one]
    for secret_file in filter(None, files):
        with contextlib.suppress(ConfigError):
            yield read_secret("", secret_file)
    layers, launches = context.store.layers.values(), context.store.launches()
    for number in filter(None, {*(one.release for one in layers), *(one.release for one in launches)}):
        yield from secrets_of_release(context, number)
    yield from named_secrets([dataclasses.asdict(launch.probe) for launch in launches if launch.probe])


def secrets_of_release(context: Context, number: int) -> Iterator[str]:
    for placed in context.store.release(number).everything:
        for rank in range(len(placed.nodes)):
            yield from _of_rank(placed, rank)


def _of_rank(placed: PlacedWorkload, rank: int) -> Iterator[str]:
    with contextlib.suppress(ConfigError):  # a file that is gone can be in no new log
        yield from secrets_of(placed, rank).values()
    for written in named_secrets([placed.vars, placed.of_rank(rank).model_dump(mode="json")]):
        with contextlib.suppress(ValueError):
            yield fill_early(written, placed.vars) or written
