"""Flare's log: a row for each phase, which names itself, and one `Error:` line at the end."""

import re

from sparkctl.engines.logs.common import FABRIC
from sparkctl.engines.logs.format import Line, LogFormat
from sparkctl.engines.projects import FLARE
from sparkctl.engines.signatures import Cure, curable, fatal, race

ROW = re.compile(r"\[ *(PENDING|OK|FAILED) *\] +([^.]+)\.")
MEETING = "flare-cli/src/distribution.rs"
MEMORY = "helios/src/runtime_core/memory.rs"
ROCE = "helios/src/execution/roce.rs"
LESS_RESERVE = "lower `memory.reserve`, or stop what else holds memory"


class FlareLog(LogFormat):
    kv_size = Line(FLARE("helios/src/", "KV tokens"), r"(\d[\d,]*) KV tokens")
    signatures = (
        race(
            "flare-join",
            r"timed out waiting for serving ranks|timed out joining rank zero at",
            "the ranks did not meet in time",
            FLARE(MEETING, "timed out waiting for serving ranks"),
        ),
        race(
            "flare-peer",
            r"tensor-parallel peer disconnected|tensor-parallel graph completion deadline expired"
            r"|native replay did not drain|native server stopped unexpectedly|failed to fill whole buffer",
            "Flare lost a peer",
            FLARE("helios/src/execution/", "tensor-parallel peer disconnected"),
            FLARE(MEETING, "read_exact"),
        ),
        curable(
            "flare-stranger",
            r"incompatible protocol, duplicate rank, or invalid rank",
            "a rank joined that does not belong to this group",
            Cure.LEFTOVERS,
            "stop any Flare that sparkctl did not start, use one build on every node, "
            "and set `nodes` to the core's rank count",
            FLARE(MEETING, "incompatible protocol, duplicate rank, or invalid rank"),
            once=True,
        ),
        fatal(
            "flare-trust",
            r"unattended first use requires",
            "the core's signing key is not trusted on this node",
            "run each rank's command from `sparkctl up PROFILE --dry-run` once in a "
            "terminal, with --stage-only added, and approve the key; that uses no GPU, "
            "and sparkctl never approves a key for you",
            FLARE("flare-cli/src/trust.rs", "unattended first use requires"),
        ),
        fatal(
            "flare-core",
            r"cannot access core",
            "Flare cannot read the core",
            "see that `model` is the path of a core on the first node, and that your user can read it",
            FLARE("flare-cli/src/", "cannot access core"),
        ),
        fatal(
            "flare-ranks",
            r"a multi-host core requires --rendezvous|applies only to a multi-host core",
            "the core was prepared for another number of nodes",
            "set `nodes` to the core's rank count, which `flare inspect` "
            "prints when you give it the core's path",
            FLARE("helios/src/", "applies only to a multi-host core"),
        ),
        fatal(
            "flare-abi",
            r"core RoCE kernels use proxy ABI",
            "the core was exported for another version of Flare",
            "use the build that the core was made for, or export the core again with this one",
            FLARE(ROCE, "core RoCE kernels use proxy ABI"),
        ),
        fatal(
            "flare-rails",
            r"no active RDMA device has a RoCEv2 IPv4 GID|RoCE rails have a link to rank",
            "Flare found no rail to a peer",
            FABRIC,
            FLARE("helios/src/execution/roce_fabric.rs", "no active RDMA device has a RoCEv2 IPv4 GID"),
        ),
        curable(
            "flare-no-room",
            r"available memory cannot hold execution state|verification width exceed available memory",
            "the core leaves no memory for its cache",
            Cure.MEMORY,
            LESS_RESERVE,
            FLARE(MEMORY, "available memory cannot hold execution state"),
            FLARE(MEMORY, "verification width exceed available memory"),
            once=True,
        ),
        fatal(
            "flare-memory",
            r"memory limit is \d+ bytes, but",
            "the core does not fit in the memory limit",
            "raise --memory-limit in `args`, or take it out and set `memory.reserve`",
            FLARE("helios/src/runtime_core/", "memory limit is"),
        ),
        fatal(
            "flare-home",
            r"cannot resolve home directory",
            "Flare's user has no home folder in the image",
            "remove `docker.user`, and Flare runs as the node's login",
            FLARE("docs/container.md", "cannot resolve home directory"),
        ),
    )

    def phase_begun_by(self, line: str) -> str | None:
        if row := ROW.search(line):
            return row[2][0].lower() + row[2][1:]
        return "serving" if line.startswith("Serving rank") else None

    def rails_in(self, line: str) -> int | None:
        match = re.search(r"(\d+) rails? per", line)
        return int(match[1]) if match else None
