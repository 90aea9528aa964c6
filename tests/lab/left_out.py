"""A pytest plugin that owns up to the lab not having run."""

from tests.lab import hub


def pytest_terminal_summary(terminalreporter):
    if hub.folder() is None:
        terminalreporter.write_line("The lab (tests/lab) was left out; `make test-lab` runs it, as root.")
