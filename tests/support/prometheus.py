"""promtool, run beside the example rules."""

import subprocess
from pathlib import Path

from tests.support.tools import tool

EXAMPLES = Path(__file__).parents[2] / "examples/prometheus"


def promtool(*words, text=None):
    done = subprocess.run(
        [tool("promtool"), *words], cwd=EXAMPLES, input=text, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
