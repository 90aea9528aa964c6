import os
import signal
from pathlib import Path

import pytest
from hypothesis import settings

# A shell starts a background job with Ctrl-C ignored, which every command under test would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)

# Tests that ask a daemon from this process must not hand it the developer's SSH agent.
os.environ.pop("SSH_AUTH_SOCK", None)
# Nor may what they print depend on a terminal, whose size readline hands down to pytest's workers.
os.environ.pop("SPARKCTL_ON", None)
os.environ.pop("COLUMNS", None)
os.environ.pop("LINES", None)

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=100, database=None)
settings.load_profile("seeded")

GOLDEN = Path(__file__).with_name("golden")


def pytest_addoption(parser):
    parser.addoption("--write-golden", action="store_true", help="Write the files in tests/golden again.")


def pytest_collection_modifyitems(items):
    """The long tests go first, so that no core waits for one at the end."""
    items.sort(key=lambda item: not {"scenarios", "test_install.py"} & set(item.path.parts))


@pytest.fixture
def golden(request, tmp_path):
    """`golden(name, *texts)` holds what a command said to tests/golden/NAME.txt, where wording is pinned."""

    def compare(name, *texts):
        file = GOLDEN / f"{name}.txt"
        said = "\n".join(text.rstrip("\n").replace(str(tmp_path), "TMP") + "\n" for text in texts)
        if request.config.getoption("write_golden"):
            file.write_text(said, encoding="utf-8")
        assert said == file.read_text(encoding="utf-8"), "if that is meant, run the test with --write-golden"

    return compare
