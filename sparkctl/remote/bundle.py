"""The agent as a zip application, and the few lines that put it on a node and start it."""

import functools
import hashlib
import inspect
import io
import zipfile
from collections.abc import Callable
from pathlib import Path

import sparkctl

# Single quotes and nothing else mean the same to sh, bash, zsh, fish and csh.
LOADER = "import sys;exec(sys.stdin.buffer.readline())"
PYTHON_FLAGS = ("-I", "-S", "-c")
SEND, READY, REFUSE = b"@sparkctl send", b"@sparkctl ready", b"@sparkctl refuse "
RESULT = b"@sparkctl result "

# Plain enough for any Python 3 to say that it is too old. A login shell may have printed half a line.
# Python caches no bytecode for a zip, so the node adds its own, once. A later Python falls back on the source.
BOOTSTRAP = """
import glob, os, runpy, sys
def say(text):
    sys.stdout.write("\\n@sparkctl " + text + "\\n")
    sys.stdout.flush()
def is_whole():
    if os.path.exists(path) and os.path.getsize(path) > {size}:
        with open(path, "rb") as file:
            file.seek(-22, 2)
            return file.read(4) == bytes([80, 75, 5, 6])  # the record that ends a zip
def add_bytecode(file):
    import importlib.util, marshal, zipfile
    unchecked = importlib.util.MAGIC_NUMBER + bytes([1] + [0] * 11)
    with zipfile.ZipFile(file, "a") as bundle:
        for name in bundle.namelist():
            code = compile(bundle.read(name), os.path.join(path, name), "exec")
            bundle.writestr(zipfile.ZipInfo(name + "c"), unchecked + marshal.dumps(code))
if sys.version_info < (3, 11):
    say("refuse its python3 is %d.%d, and 3.11 or later is needed" % sys.version_info[:2])
    sys.exit(1)
folder = os.path.expanduser("~/.local/state/sparkctl-node")
path = os.path.join(folder, "{name}")
aside = path + str(os.getpid())
try:
    if not is_whole():
        os.makedirs(folder, 0o700, True)
        for old in sorted(glob.glob(glob.escape(folder) + "/agent-*.pyz"), key=os.path.getmtime)[:-4]:
            os.unlink(old)
        say("send")
        with open(aside, "w+b") as file:
            if file.write(sys.stdin.buffer.read({size})) < {size}:
                sys.exit(1)
            add_bytecode(file)
            file.flush()
            os.fsync(file.fileno())
        os.replace(aside, path)
except OSError as error:
    say("refuse cannot write to %s: %s" % (folder, error.strerror))
    sys.exit(1)
finally:
    if os.path.exists(aside):
        os.unlink(aside)
say("ready")
sys.argv[:] = [path, "agent"]
runpy.run_path(path, run_name="__main__")
"""


@functools.cache
def archive() -> bytes:
    package = Path(sparkctl.__file__).parent
    sources = [package / "__init__.py", *package.glob("node/**/*.py"), *package.glob("wire/*.py")]
    members = {str(file.relative_to(package.parent)): file for file in sorted(sources)}
    members["__main__.py"] = members.pop("sparkctl/node/__main__.py")
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as bundle:
        for name, file in members.items():
            bundle.writestr(zipfile.ZipInfo(name), file.read_bytes())  # no dates, so the hash is stable
    return buffer.getvalue()


def archive_name() -> str:
    return f"agent-{hashlib.sha256(archive()).hexdigest()[:16]}.pyz"


def bootstrap_line() -> bytes:
    source = BOOTSTRAP.format(name=archive_name(), size=len(archive()))
    return f"exec({source!r})\n".encode()


def call_line(function: Callable[..., object], arguments: tuple[object, ...], library: str | None) -> bytes:
    """For LOADER: the function's whole module, and a call that prints the result as JSON.

    The arguments are literals. The module may import the standard library, and what is in `library`.
    """
    source = Path(inspect.getfile(function)).read_text()
    path = [library] if library else []
    result = f"json.dumps({function.__name__}(*{arguments!r}), default=vars)"
    answer = f"import json; print({chr(10) + RESULT.decode()!r} + {result})"
    return f"sys.path += {path!r}; exec({source!r}); {answer}\n".encode()
