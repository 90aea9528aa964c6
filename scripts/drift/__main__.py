"""Check the flags, variables, metrics and log lines that sparkctl relies on against published packages.

It exits 0 if they agree, 1 on drift, and 2 if it found none but a part could not run.
"""

import argparse
import subprocess
import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from zipfile import BadZipFile

from scripts.drift import packages, parsers, texts
from scripts.drift.launches import launches, profiles
from scripts.drift.packages import Package
from scripts.drift.texts import Finding
from sparkctl.engines import logs, names
from sparkctl.engines.sources import Source
from sparkctl.plan import caches
from tests.lab.errors import LabError

Part = tuple[str, Callable[[], Iterable[Finding]]]
"""A title, and the comparison that it stands for."""


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m scripts.drift", description=__doc__)
    parser.add_argument(
        "wanted",
        nargs="*",
        type=_wanted,
        metavar="PACKAGE",
        help="check only these: vllm, or vllm==0.31.0 for another version, or a .whl file such as a fork's",
    )
    parser.add_argument("--no-parsers", action="store_true", help="compare texts only, and install no vLLM")
    options = parser.parse_args(argv)
    outcomes = [_run(*part) for part in _parts(dict(options.wanted), with_parsers=not options.no_parsers)]
    if not options.wanted:
        unpublished = Counter(source.project for _, source in _sources() if not packages.package_of(source))
        listing = ", ".join(f"{project} ({count})" for project, count in sorted(unpublished.items()))
        print(f"not checked, since no package has them: {listing}")
    return 1 if 1 in outcomes else max(outcomes)


def _wanted(text: str) -> tuple[str, str]:
    """A package's name, with a version, a file's path or nothing."""
    name, _, version = text.partition("==")
    if text.endswith(".whl"):
        if not Path(text).is_file():
            raise argparse.ArgumentTypeError(f"there is no file {text}")
        name, version = Path(text).name.partition("-")[0], str(Path(text).resolve())
    for known in packages.NAMES:
        if known.replace("-", "_") == name.lower().replace("-", "_"):
            return known, version
    raise argparse.ArgumentTypeError(f'no source is in "{name}"; choose from {", ".join(packages.NAMES)}')


def _sources() -> list[tuple[str, Source]]:
    return [*names.sources(), *logs.sources(), *caches.sources()]


def _parts(wanted: Mapping[str, str], *, with_parsers: bool) -> Iterator[Part]:
    read_in: dict[Package, list[tuple[str, Source]]] = defaultdict(list)
    for what, source in _sources():
        if (package := packages.package_of(source)) and (not wanted or package.name in wanted):
            read_in[package].append((what, source))
    pinned = {packages.package_of(source) for _, source in names.sources()}
    derived = list(launches(profiles())) if with_parsers else []
    for read, sources in sorted(read_in.items()):
        # A line that only an older version prints has nothing to say about a third one.
        if wanted.get(read.name) and read not in pinned:
            continue
        package = Package(read.name, wanted.get(read.name) or read.version)
        yield f"{package}, {len(sources)} texts", partial(_compare, sources, package, package == read)
        engine = "llama.cpp" if read.name not in packages.WHEELS else read.name
        if read in pinned and (own := [launch for launch in derived if launch.engine == engine]):
            yield f"{package}, {len(own)} command lines", partial(parsers.check, package, own)


def _compare(sources: list[tuple[str, Source]], package: Package, as_read: bool) -> Iterable[Finding]:
    return texts.compare(sources, package.archive(), as_read=as_read)


def _run(title: str, comparison: Callable[[], Iterable[Finding]]) -> int:
    try:
        findings = list(comparison())
    except (LabError, BadZipFile, subprocess.TimeoutExpired) as error:
        print(f"unknown  {title}: {error}", flush=True)
        return 2
    has_drifted = any(finding.is_drift for finding in findings)
    print(f"{'DRIFT' if has_drifted else 'ok':<8} {title}", flush=True)
    for finding in findings:
        print(f"         {'' if finding.is_drift else 'moved: '}{finding.what}: {finding.detail}", flush=True)
    return int(has_drifted)


if __name__ == "__main__":
    sys.exit(main())
