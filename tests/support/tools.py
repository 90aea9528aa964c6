"""Programs that a test needs and pip does not bring."""

import os
import shutil

import pytest


def tool(name):
    """Its path. Without it the test is skipped, except in CI, which installs them all."""
    if path := shutil.which(name):
        return path
    return (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not installed")
