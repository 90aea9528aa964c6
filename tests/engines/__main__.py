"""`python -m tests.engines [pytest arguments]`: install the real engines, then run pytest with no network."""

import importlib.util
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.engines import namespaces
from tests.engines.pieces import gpt2, ollama, vllm
from tests.lab.errors import LabError
from tests.lab.pieces import llama, model

PIECES = (ollama.PIECE, vllm.PIECE, gpt2.PIECE, model.PIECE, llama.PIECE)
PYTHON_MODULES = ("anthropic", "gguf", "numpy", "openai", "pytest", "pytest_timeout")


def check_machine():
    if sys.platform != "linux":
        raise LabError("they need Linux")
    if missing := [name for name in PYTHON_MODULES if importlib.util.find_spec(name) is None]:
        raise LabError(f"Python lacks {', '.join(missing)}; run: pip install -e '.[test,lab]'")
    if shutil.which("g++") is None:
        raise LabError("PyTorch compiles some of vLLM's kernels with g++, which is not installed")
    trial = subprocess.run([*namespaces.UNSHARE, "true"], capture_output=True, text=True)
    if trial.returncode:
        raise LabError(f"they need user namespaces, or else root ({trial.stderr.strip()})")


def main():
    try:
        check_machine()
        with ThreadPoolExecutor(len(PIECES)) as pool:
            for building in [pool.submit(piece.ensure) for piece in PIECES]:
                building.result()
    except LabError as error:
        sys.exit(f"The real engines cannot run: {error}")
    # Without xdist, because the tests of one file share a running engine.
    pytest = ["pytest", "-p", "no:xdist", "-o", f"testpaths='{Path(__file__).parent}'", *sys.argv[1:]]
    command = namespaces.command([sys.executable, "-m", *pytest])
    os.execvp(command[0], command)


if __name__ == "__main__":
    main()
