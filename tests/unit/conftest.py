import textwrap

import pytest

from sparkctl.config.cluster import Cluster
from sparkctl.config.files import load_profile
from sparkctl.home import Home
from sparkctl.plan.resolve import resolve


@pytest.fixture
def home(tmp_path):
    (tmp_path / "profiles").mkdir()
    return Home.find(str(tmp_path))


@pytest.fixture
def release_of(home):
    """A profile's text, or bytes, placed on four nodes. Further profiles are given by name."""

    def load(text, *settings, **others):
        for name, content in {"it": text, **others}.items():
            data = content if isinstance(content, bytes) else textwrap.dedent(content).lstrip("\n").encode()
            (home.config / f"profiles/{name}.yaml").write_bytes(data)
        cluster = Cluster.model_validate({"nodes": ["spark-a", "spark-b", "spark-c", "spark-d"]})
        return resolve(load_profile(home, "it", settings), cluster)

    return load
