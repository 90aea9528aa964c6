"""A venv whose `bin/vllm` and `bin/python` run real vLLM on a CPU: `PIECE.ensure()`, then `PIECE.path`.

It holds only the plugin and refers to the packages, so a change to the plugin does not install them again.
"""

import sys
from pathlib import Path

from tests.engines.pieces import vllm_packages
from tests.lab.pieces.cache import Piece

VERSION = vllm_packages.VERSION
PACKAGES = vllm_packages.site_packages(vllm_packages.PIECE.path)  # vLLM's source is in `vllm` there
PLUGIN = Path(__file__).parents[1] / "torch_platform"
FILES = {
    "vllm_packages.pth": f"{PACKAGES}\n",
    # Triton comes with xgrammar. With CUDA_VISIBLE_DEVICES empty, vLLM would trust it to find a GPU later.
    "no_triton.pth": "import sys; sys.modules['triton'] = None\n",
    "torch_platform-1.dist-info/METADATA": "Metadata-Version: 2.1\nName: torch_platform\nVersion: 1\n",
    "torch_platform-1.dist-info/entry_points.txt": "[vllm.platform_plugins]\ntorch = torch_platform:register\n",
    **{f"{PLUGIN.name}/{file.name}": file.read_text() for file in sorted(PLUGIN.glob("*.py"))},
}
COMMAND = """\
#!{python}
import sys
from vllm.entrypoints.cli.main import main
if __name__ == "__main__":
    sys.exit(main())
"""


def build(workshop):
    vllm_packages.PIECE.ensure()
    workshop.run(sys.executable, "-m", "venv", "--without-pip", workshop.out)
    for name, text in FILES.items():
        file = vllm_packages.site_packages(workshop.out) / name
        file.parent.mkdir(exist_ok=True)
        file.write_text(text)
    command = workshop.out / "bin/vllm"
    command.write_text(COMMAND.format(python=PIECE.path / "bin/python"))
    command.chmod(0o755)
    # This proves the install, and compiles the modules that every start imports.
    workshop.run(
        "env", "-u", "PYTHONDONTWRITEBYTECODE", workshop.out / "bin/python", command, "serve", "--help"
    )


PIECE = Piece("vllm", (FILES, COMMAND), build)
