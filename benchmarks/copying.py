"""`python -m benchmarks.copying`: a model from node to node by `sync`, by plain TCP and by rsync over SSH.

It runs on two nodes of the lab, as root, and lends them this machine's `rsync`, which it installs if need be.
Each copy goes over the same rail, reads its source from the disk, and ends when its files are on the other disk.
"""

import os
import re
import shutil
import statistics
import subprocess
from concurrent.futures import ThreadPoolExecutor

from benchmarks.places import enter_the_hub, errors_as_messages, in_the_lab
from benchmarks.timing import seconds
from sparkctl.client import Client
from tests.lab import network, prepare
from tests.support.weights import checkpoint, write

MIB = 2**20
SHARDS, SHARD_BYTES, TRIALS = 4, 192 * MIB, 3
SHARE_OF_TCP = 0.8
MODEL = "models/new"
SEND = """
import os, socket, sys
with socket.create_server(("", 7707)) as listener:
    for name in sorted(os.listdir(sys.argv[1])):
        with listener.accept()[0] as connection, open(f"{sys.argv[1]}/{name}", "rb") as file:
            connection.sendfile(file)
"""
RECEIVE = """
import os, socket, sys, time
folder, address, *names = sys.argv[1:]
os.makedirs(folder)
buffer, deadline = memoryview(bytearray(2**20)), time.monotonic() + 30
while (connection := socket.socket()).connect_ex((address, 7707)) and time.monotonic() < deadline:
    time.sleep(0.01)
began = time.monotonic()
for number, name in enumerate(names):
    connection = socket.create_connection((address, 7707)) if number else connection
    with connection, open(f"{folder}/{name}", "wb") as file:
        while size := connection.recv_into(buffer):
            file.write(buffer[:size])
        file.flush()
        os.fsync(file.fileno())
print(time.monotonic() - began)
"""


def lend_rsync(node):
    """Copies the program and those of its libraries that the node lacks, and gives the command that runs it."""
    program, folder = shutil.which("rsync"), node.home / "rsync"
    folder.mkdir()
    for library in re.findall(r"=> (/\S+)", subprocess.check_output(["ldd", program], text=True)):
        if not node.path(library).exists():
            shutil.copy(library, folder)
    shutil.copy(program, folder)
    return ["env", f"LD_LIBRARY_PATH={node.home_path}/rsync", f"{node.home_path}/rsync/rsync"]


class Copies:
    """Each method makes one copy, and gives its seconds."""

    def __init__(self, owner):
        self.owner, (self.source, self.target) = owner, owner.sparks
        self.address = network.RAILS[0].address(self.source.name)
        self.files = checkpoint(shards=SHARDS, size=SHARD_BYTES)
        write(self.source.home / MODEL, self.files)
        self.target.run(["tee", "key"], owner.cluster.key.read_text())
        self.target.run(["chmod", "600", "key"])
        self.rsync, _ = map(lend_rsync, owner.sparks)
        owner.profile("p", llm={"engine": "vllm", "nodes": 2, "model": f"~/{MODEL}"})
        owner.reaches_all()
        self.whole_commands = []

    def measure(self, copy):
        shutil.rmtree(self.target.home / MODEL, ignore_errors=True)
        for name in self.files:
            with (self.source.home / MODEL / name).open("rb") as file:
                os.fsync(file.fileno())
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        took = copy()
        assert all(
            (self.target.home / MODEL / name).read_bytes() == data for name, data in self.files.items()
        )
        return took

    def by_sync(self):
        """From the moment that its checks have passed, which is after the source has been hashed."""
        operation = Client(self.owner.home).operation(
            Client(self.owner.home).call("sync", profile="p", hub_endpoint="")["id"]
        )
        lines = list(operation.progress())
        assert lines[-1].exit == 0, lines[-1].error
        self.whole_commands.append(lines[-1].elapsed)
        return lines[-1].elapsed - next(line.elapsed for line in lines if line.accepted)

    def by_tcp(self):
        with ThreadPoolExecutor(1) as pool:
            pool.submit(self.source.run, ["python3", "-c", SEND, MODEL])
            return float(
                self.target.run(["python3", "-c", RECEIVE, MODEL, self.address, *sorted(self.files)]).stdout
            )

    def by_rsync(self):
        ssh = "ssh -i key -o StrictHostKeyChecking=no -o BatchMode=yes"
        options = ["-a", "--fsync", "-e", ssh, f"--rsync-path={' '.join(self.rsync)}"]
        return seconds(lambda: self.target.run([*self.rsync, *options, f"{self.address}:{MODEL}/", MODEL]))


def main():
    if not shutil.which("rsync"):
        with errors_as_messages():
            prepare.check_machine()
            prepare.install(["rsync"])
    enter_the_hub("benchmarks.copying")
    with in_the_lab(2) as owner:
        copies = Copies(owner)
        ways = {"sync": copies.by_sync, "plain TCP": copies.by_tcp, "rsync over SSH": copies.by_rsync}
        # Taking turns makes a busy moment fall on all alike.
        rounds = [[copies.measure(copy) for copy in ways.values()] for _ in range(TRIALS)]
    times = dict(zip(ways, zip(*rounds, strict=True), strict=True))
    times["sync with its logins and the hashing of its source"] = copies.whole_commands
    speeds = {name: SHARDS * SHARD_BYTES / MIB / statistics.median(own) for name, own in times.items()}
    for name, speed in speeds.items():
        print(f"{name}: {speed:.0f} MiB/s ({', '.join(f'{took:.2f}' for took in times[name])} s)")
    of_tcp, of_rsync = (speeds["sync"] / speeds[name] for name in ("plain TCP", "rsync over SSH"))
    verdict = "met" if of_tcp >= SHARE_OF_TCP or of_rsync > 1 else "MISSED"
    print(f"sync has {of_tcp:.0%} of TCP's speed and {of_rsync:.0%} of rsync's")
    print(f"the target is {SHARE_OF_TCP:.0%} of TCP's, or more than rsync's: {verdict}")


if __name__ == "__main__":
    main()
