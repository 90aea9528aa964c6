"""Who was alive when, by a Spark's own record."""

import math


def lives(spark, *engines):
    """(began, ended) of each such process, in order."""
    record = spark.record()
    ends = {entry["pid"]: entry["time"] for entry in record if entry["kind"] == "exit"}
    starts = (entry for entry in record if entry["kind"] == "start" and entry["engine"] in engines)
    return [(entry["time"], ends.get(entry["pid"], math.inf)) for entry in starts]


def overlap(first, second):
    return any(
        began < other_ended and other_began < ended
        for began, ended in first
        for other_began, other_ended in second
    )
