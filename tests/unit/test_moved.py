"""What a program could import from an earlier release can still be imported."""

import importlib
import subprocess
import sys

import pytest

from sparkctl._moved import MOVED, RENAMED


def test_every_old_module_leads_to_modules_that_exist():
    found = set()
    for old, new in MOVED.items():
        module = importlib.import_module(f"sparkctl.{old}")
        assert all(importlib.import_module(f"sparkctl.{path}").__file__ for path in new.split())
        assert not hasattr(module, "no_such_name")
        found |= {name for name in RENAMED if hasattr(module, name)}
    assert found == set(RENAMED)


@pytest.mark.parametrize("package", sorted({old.partition(".")[0] for old in MOVED} - {"node"}))
def test_an_old_module_can_be_the_first_import(package):
    old = next(old for old in MOVED if old.startswith(f"{package}."))
    assert subprocess.run([sys.executable, "-c", f"import sparkctl.{old}"]).returncode == 0


def test_the_way_to_ask_a_daemon_is_where_it_was(tmp_path):
    from sparkctl.cli.common import Settings

    from sparkctl.cli.client import ask, ask_if_running
    from sparkctl.errors import ConfigError

    settings = Settings(json=True)
    settings.folder = str(tmp_path)
    assert ask_if_running(settings.home, "status") is None
    with pytest.raises(ConfigError, match=r"cluster\.yaml"):
        ask(settings, "status", {})


def test_a_module_that_never_existed_is_still_missing():
    with pytest.raises(ModuleNotFoundError):
        importlib.import_module("sparkctl.control.no_such_module")
