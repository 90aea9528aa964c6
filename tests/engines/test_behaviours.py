"""The table of behaviours, on the real engines."""

import os
from pathlib import Path

import pytest

from sparkctl.sim.cluster import SimCluster
from tests.engines import settings
from tests.engines.behaviours import ROWS, Observations
from tests.engines.behaviours.subject import Subject
from tests.engines.ollama_models import create_models

pytestmark = pytest.mark.timeout(2 * settings.PATIENCE)


@pytest.fixture(scope="module")
def seen(tmp_path_factory):
    with SimCluster.start(tmp_path_factory.mktemp("sparks"), owner_pid=os.getpid()) as sim:
        yield Observations(
            Subject(
                sim,
                patience=settings.PATIENCE,
                vllm=[str(settings.VLLM), "serve", str(settings.GPT2), *settings.VLLM_ARGS],
                vllm_env=settings.VLLM_ENV,
                ollama=str(settings.OLLAMA),
                ollama_env=settings.OLLAMA_ENV,
                give_models=create_models,
            )
        )
    for left in Path("/dev/shm").iterdir():  # by the engines that were killed, in this run's own /dev/shm
        left.unlink()


@pytest.mark.parametrize(("trial", "name", "expected"), ROWS)
def test_the_real_engine(seen, trial, name, expected):
    assert seen.of(trial, name) == expected
