import pytest

from tests.support.gateway import Recorder, Standalone


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    standalone = Standalone(tmp_path_factory.mktemp("home"))
    yield standalone
    standalone.close()


@pytest.fixture
def servers():
    started = []
    yield lambda *arguments, **options: started.append(Recorder(*arguments, **options)) or started[-1]
    for server in started:
        server.close()


@pytest.fixture
def server(servers, gateway):
    """One that the gateway routes to."""
    recorder = servers()
    gateway.tell(recorder.route())
    return recorder
