"""`ib_write_bw`: what to run at each end of a rail, and what it prints."""

import re

from sparkctl.roce.rails import Rail

PORT = 18515
SECONDS = 2


def command(rail: Rail, server: str | None = None) -> tuple[str, ...]:
    options = ("-d", rail.hca, "-x", str(rail.gid_index), "-p", str(PORT), "-D", str(SECONDS))
    return ("ib_write_bw", *options, "-F", "--report_gbits", *filter(None, [server]))


def parse_gigabits(output: str) -> float | None:
    """The average. With a wrong GID index it prints no row, and still exits 0."""
    figure = r"[0-9]{1,9}[.,][0-9]+"
    row = re.search(rf"average\[Gb/sec\].*\n\s*[0-9]+\s+[0-9]+\s+{figure}\s+({figure})\s", output)
    return float(row[1].replace(",", ".")) if row else None
