"""`python -m tests.lab [pytest arguments]`: prepare the lab, run pytest in its hub, and clean up."""

import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.lab import hub
from tests.lab.cgroups import Cgroup
from tests.lab.errors import LabError
from tests.lab.prepare import prepare


def run_in_hub(arguments):
    own_cgroup = Cgroup.own()
    if "" not in own_cgroup.folders:
        raise LabError("it needs cgroup version 2 mounted, alone or beside version 1")
    # Not /tmp, which is often in memory: the nodes' homes need a real page cache.
    folder = Path(tempfile.mkdtemp(prefix="sparkctl-lab-", dir="/var/tmp"))
    try:
        process = subprocess.Popen(hub.command(folder, arguments))
        # Ctrl-C reaches pytest directly, and it should get to print its summary.
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        for number in (signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, lambda *_: process.kill())
        status = process.wait()
        return status if status >= 0 else 128 - status
    finally:
        (own_cgroup / folder.name).destroy()
        shutil.rmtree(folder)


def main():
    try:
        prepare()
        return run_in_hub(sys.argv[1:])
    except LabError as error:
        print(f"The lab cannot run: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 128 + signal.SIGINT


if __name__ == "__main__":
    sys.exit(main())
