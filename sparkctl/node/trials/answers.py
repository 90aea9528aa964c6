"""Asks a build which flags it knows, and Flare what a core needs, without ever starting a server."""

import json
import os
import re
from pathlib import Path

from sparkctl.node.trials import shell
from sparkctl.node.trials.shell import Result
from sparkctl.wire.system import Core, Outcome
from sparkctl.wire.trials import Try

# Its first line says how it asked. A script is run only if its text shows that it knows the question.
SCRIPT = r"""
package=$1 reader=$2 question=$3 scripts=$4
program=$(command -v "$5") || { echo nothing; exit; }
shift 5
is_compiled() { [ "$(head -c 4 "$1" 2>/dev/null | tr -d '\0\177')" = ELF ]; }
python=
case ${program##*/} in
python*) python=$program ;;
*) if [ -n "$package" ] && ! is_compiled "$program" && grep -q "^from $package[. ]" "$program"; then
    read -r python <"$program"
    python=${python#??}
    case $python in */python*) python=${python% -*} ;; *) python=${program%/*}/python3 ;; esac
fi ;;
esac
if [ -n "$python" ]; then
    [ -n "$package" ] && is_compiled "$python" || { echo nothing; exit; }
    echo package
    exec "$python" -B -c "$reader" "$package"
fi
if ! is_compiled "$program"; then
    [ "$scripts" != never ] && grep -Eq -e "$question" "$program" || { echo nothing; exit; }
    [ "$scripts" = now ] || { echo later; exit; }
fi
echo program
said=$(CUDA_VISIBLE_DEVICES= "$program" "$@" 2>&1) || { printf '%s\n' "$said" | tail -n 3 >&2; exit 1; }
case "$* $said" in *"--help "*--help=all*) said=$(CUDA_VISIBLE_DEVICES= "$program" "$@" --help=all 2>&1) ;; esac
printf '%s\n' "$said"
"""
# It imports nothing of the package. vLLM and SGLang make a flag of each field of some dataclasses.
READER = r"""
import importlib.util, json, os, re, sys
spec = importlib.util.find_spec(sys.argv[1])
files, flags = [], set()
for root in (spec and spec.submodule_search_locations) or ():
    for folder, below, names in os.walk(root):
        below[:] = [name for name in below if name not in ("__pycache__", "models", "third_party", "test")]
        for path in (os.path.join(folder, name) for name in names if name.endswith(".py")):
            if re.search(r"[/_]args?[/_.]|/cli/serve\.py$|/launch_server\.py$", path[len(root):]):
                with open(path, errors="replace") as file:
                    text = file.read()
                files.append(path)
                flags.update(re.findall(r"[\"']--([a-z][\w-]*)[\"']", text))
                flags.update(re.findall(r"(?m)^    ([a-z]\w*): ", text))
print(json.dumps({"files": files, "flags": sorted("--" + flag.replace("_", "-") for flag in flags)}))
"""
KNOWS = {"flags": "--help|argparse", "core": "inspect"}
FLAG = re.compile(r"(?<![\w-])--(?:\[no-\])?([a-zA-Z][\w-]*)")
PATH_IN_A_SCRIPT = re.compile(r"(?:~|\$HOME|\$\{HOME\}|(?<![\w}]))/[\w./+-]+")
NO_ANSWER = Outcome()
"""For a build that cannot be asked cheaply and safely, or whose answer means nothing here."""


def ask(request: Try) -> Result:
    trial = request.trial
    scripts = "never" if trial.image else "now" if request.node_is_idle else "later"
    output = shell.run(
        trial, SCRIPT, trial.package, READER, KNOWS[trial.kind], scripts, trial.program, *trial.words
    )
    how, _, text = output.out.partition("\n")
    if how in ("nothing", "later") or shell.has_no_shell(output):
        return Result(NO_ANSWER, lasts=how != "later")
    if output.code != 0:
        return Result(Outcome(error=output._replace(out="").complaint))
    if how == "package":
        outcome, files = from_package(text)
    else:
        outcome, files = from_help(text) if trial.kind == "flags" else from_inspect(text), ()
    return Result(outcome, True, () if trial.image else files or _parts_of(Path(trial.program)))


def from_package(text: str) -> tuple[Outcome, tuple[str, ...]]:
    try:
        found = json.loads(text.splitlines()[-1])
        flags, files = tuple(found["flags"]), tuple(found["files"])
    except (ValueError, LookupError, TypeError):
        return NO_ANSWER, ()
    # Without these, the package keeps its parser somewhere else, and every flag would seem unknown.
    is_whole = {"--host", "--port", "--served-model-name", "--tensor-parallel-size"} <= set(flags)
    return Outcome(flags=flags, abbreviates=True) if is_whole else NO_ANSWER, files


def from_help(text: str) -> Outcome:
    flags = tuple(sorted({f"--{name.replace('_', '-')}" for name in FLAG.findall(text)}))
    is_argparse = "show this help message and exit" in text and text.lstrip().startswith("usage: ")
    return Outcome(flags=flags, abbreviates=is_argparse) if set(flags) - {"--help"} else NO_ANSWER


def from_inspect(text: str) -> Outcome:
    """Reads `flare inspect --json`. Older builds say `package` for `core`, and hold one deployment."""
    try:
        document = json.JSONDecoder().raw_decode(text[text.index("{") :])[0]
        core = document.get("core") or document["package"]
        sizes = [one["tensor_parallel"] for one in document.get("deployments") or ()] or [core.get("ranks")]
        publisher = core.get("publisher") or {}
        signer = (publisher.get("namespace"), publisher.get("fingerprint"))
    except (ValueError, LookupError, TypeError, AttributeError):
        return NO_ANSWER
    namespace, fingerprint = (value if isinstance(value, str) else None for value in signer)
    return Outcome(core=Core(tuple(sorted({n for n in sizes if type(n) is int})), namespace, fingerprint))


def _parts_of(program: Path) -> tuple[str, ...]:
    """A rebuild may change only a library beside the program, or what a wrapper leads to."""
    libraries = [*program.parent.glob("*.so*"), *program.parent.glob("../lib/libllama*")]
    with program.open("rb") as file:
        start = file.read(65536)
    named = PATH_IN_A_SCRIPT.findall(start.decode(errors="replace")) if start.startswith(b"#!") else []
    paths = (os.path.expanduser(os.path.expandvars(path)) for path in named)
    return (*map(str, libraries), *filter(os.path.isfile, paths))
