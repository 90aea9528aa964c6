"""The shapes that log lines have in every engine: prefixes, clocks, progress bars and errors."""

import re
from typing import NamedTuple

COLOUR = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
PREFIX = re.compile(
    r"(?P<process>(?:\([^()]*pid=[^()]*\) ?)*)"  # vLLM and Ray: (Worker_TP0 pid=281)
    r"(?:\[rank\d+\]: ?)?"  # PyTorch, before an uncaught exception
    r"(?:(?P<level>DEBUG|INFO|WARNING|ERROR|CRITICAL) \d\d-\d\d [\d:.]+ (?:\[[^\]]*\] ?)?"  # vLLM's logger
    r"|\[\d{4}-\d\d-\d\d [\d:.,]+[^\]]*\] ?)?"  # SGLang's
)
# These are the other ways in which a line says that it is only a warning. NCCL's "WARN" is its word for an error.
WARNING = re.compile(r"\bWARNING\b|^warning: |\wWarning: |^\[W\d{3,4} |^\[[\d :,-]+ W \d+ ")
TROUBLE = re.compile(
    r"(?i)^\s|error|exception|traceback|fail|NCCL WARN|^frame #|^Process |shut(ting )?down|exit"
)
CLOCK = re.compile(
    r"\d+(?:\.\d+){3}:\d+(?= - )"  # the client in an access log, which may be our own probe
    r"|\d{4}-\d\d-\d\d|\b\d\d-\d\d\b|\d+(?::\d\d)+(?:[.,]\d+)?|^\d+(?:\.\d+){3}\b"  # dates and times of day
    r"|\b[IWE]\d{3,4}\b"  # a level with its date, as PyTorch has it
    r"|(?:\d+(?:\.\d+)? ?(?:ms|msec|s|secs?|seconds?|m|mins?|minutes?|h)(?![a-z]))+"  # durations
    r"|(?:[\d.]+|\?) ?\S*/s\b|[\d.]+ ?s/\w+"  # rates, which sink while nothing happens
    r"|(?:retry|retrying|attempt|try|pid|elapsed)\W{0,3}\d+(?:\.\d+)?(?: ?(?:/|of) ?\d+)?",
    re.IGNORECASE,
)
# In such a line, any number only counts the time or the tries.
WAITS = re.compile(r"(?i)\b(waiting|waited|retrying)\b")
PERCENT = re.compile(r"(\d{1,3})%(?: Completed)? ?\|")
BYTES = re.compile(r"(\d+(?:\.\d+)?) / (\d+(?:\.\d+)?) [KMGT]iB")

TRACEBACK = "Traceback (most recent call last):"
FRAME = re.compile(r'\s+File "([^"]+)", line \d+')
EXCEPTION = re.compile(r"[A-Za-z_][\w.]*(?:\([\w.]+\))?(?:: .*|:)?$")
# Without a traceback before it: a Python exception, and the last words of Rust, C++, llama.cpp and Docker.
ERROR = re.compile(
    r"^(?:\w+\.)*\w*(?:Error|Exception): |^error: |^Fatal Python error: |panicked at |^ *what\(\): "
    r"|GGML_ASSERT\(|error loading model|error while loading shared libraries|^docker: |^sparkctl: cannot run "
    r"|^Worker proc \S+ died unexpectedly|^Rank \d+ scheduler is dead"
)
# Ray prints a worker's traceback after a heading of its own.
RAY_TRACEBACK = "ray.exceptions.RayTaskError"
# What ninja prints of the steps that went well.
BUILD_STEP = re.compile(r"\[\d+/\d+\] |ninja: Entering directory")


class Parts(NamedTuple):
    process: str
    level: str | None
    text: str

    @property
    def is_warning(self) -> bool:
        return self.level == "WARNING" or (self.level is None and WARNING.search(self.text) is not None)

    @property
    def is_ordinary(self) -> bool:
        """Return True for a line that is neither a warning nor a part of an error's report."""
        is_trouble = self.level in ("ERROR", "CRITICAL") or self.is_warning or TROUBLE.search(self.text)
        return bool(self.text.strip()) and not is_trouble


def split(line: str) -> Parts:
    prefix = PREFIX.match(line)
    assert prefix is not None
    return Parts(prefix["process"].strip(), prefix["level"], line[prefix.end() :])


def without_clocks(line: str) -> str:
    """Remove times and counters, so that a line that a timer repeats is the same each time."""
    left = CLOCK.sub("", line)
    return " ".join((re.sub(r"\d+", "", left) if WAITS.search(line) else left).split())


def fraction_in(line: str) -> float | None:
    """How far a progress bar has come."""
    if percent := PERCENT.search(line):
        return min(1.0, int(percent[1]) / 100)
    if (sizes := BYTES.search(line)) and float(sizes[2]):
        return min(1.0, float(sizes[1]) / float(sizes[2]))
    return None
