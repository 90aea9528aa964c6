import pytest

from tests.lab import hub

collect_ignore_glob = [] if hub.folder() else ["*"]


def pytest_configure(config):
    config.pluginmanager.import_plugin("tests.lab.left_out")


@pytest.fixture(scope="session")
def lab_supplies():
    from tests.lab.supplies import Supplies

    return Supplies.make()


@pytest.fixture
def lab(lab_supplies):
    """Four nodes, freshly installed and booted, and a sparkctl home that names them."""
    from tests.lab.cluster import Lab

    with Lab(lab_supplies) as cluster:
        yield cluster
