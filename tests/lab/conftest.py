import pytest

from tests.lab import hub

collect_ignore_glob = [] if hub.folder() else ["*"]


def pytest_configure(config):
    config.pluginmanager.import_plugin("tests.lab.left_out")
    config.addinivalue_line("markers", "second_hub: in a whole run of the lab, runs beside the others")


@pytest.fixture(scope="session")
def lab_supplies():
    from tests.lab.supplies import Supplies

    return Supplies.make()


@pytest.fixture
def lab(lab_supplies):
    """Two nodes, freshly installed and booted, and a sparkctl home that names them. `grow` boots more."""
    from tests.lab.cluster import Lab

    with Lab(lab_supplies) as cluster:
        yield cluster


@pytest.fixture
def owner(lab):
    """The owner of the first two nodes, whose sudo still wants a password."""
    from tests.support.owner import Owner

    person = Owner(lab, 2)
    yield person
    person.leave()
