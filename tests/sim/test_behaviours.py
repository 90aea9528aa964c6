"""The table of behaviours, on the stand-ins. `make test-engines` runs the same table on the real engines."""

import os

import pytest

from sparkctl.sim.cluster import SimCluster
from tests.engines.behaviours import ROWS, Observations
from tests.engines.behaviours.subject import Subject
from tests.sim.driving import NCCL

pytestmark = pytest.mark.stand_ins


@pytest.fixture(scope="module")
def seen(tmp_path_factory):
    with SimCluster.start(tmp_path_factory.mktemp("sparks"), owner_pid=os.getpid()) as sim:
        yield Observations(
            Subject(
                sim,
                patience=60,
                vllm=["vllm", "serve", "models/small", "--enforce-eager"],
                vllm_env=NCCL,
                ollama="ollama",
                ollama_env={"SIMULATED_BUILD": "on-cpu"},
                give_models=lambda spark, url: None,  # it is born with them
            )
        )


@pytest.mark.parametrize(("trial", "name", "expected"), ROWS)
def test_the_stand_in(seen, trial, name, expected):
    assert seen.of(trial, name) == expected
