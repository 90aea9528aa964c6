"""Ray from its makers' wheel, for the nodes' Python, less the functions that look outside the lab."""

import sys

from tests.lab.pieces import dependencies, node_root
from tests.lab.pieces.cache import Piece

REQUIREMENTS = ["ray==2.61.0"]
# Ray asks the clouds' metadata services where it runs, even with its reports turned off,
# and guesses its own address from the route to a public name server.
REDEFINED = {
    "ray/_common/usage/usage_lib.py": 'get_cloud_from_metadata_requests = lambda: "unknown"',
    "ray/_private/accelerators/tpu.py": "_get_tpu_metadata = lambda key: None",
    "ray/_common/network_utils.py": 'node_ip_address_from_perspective = lambda address=None: "127.0.1.1"',
}


def build(workshop):
    dependencies.install(workshop, REQUIREMENTS)
    for path, line in REDEFINED.items():
        file = workshop.out / path
        source = file.read_text()
        assert line.split()[0] in source, f"{path} has changed"
        file.write_text(f"{source}\n\n{line}\n")
    workshop.run(sys.executable, "-m", "compileall", "-q", *(workshop.out / path for path in REDEFINED))


PIECE = Piece("ray", (node_root.suite(), REQUIREMENTS, REDEFINED), build)
