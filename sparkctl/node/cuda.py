"""Opens a CUDA context for a moment, in a process of its own, since a sick driver may never return."""

import contextlib
import select
import subprocess
from collections.abc import Iterator

from sparkctl.node import host

DEADLINE = 4.0
# It holds the context until its input ends, so it cannot outlive the agent.
PROGRAM = """
import ctypes, sys
try:
    cuda = ctypes.CDLL("libcuda.so.1")
except OSError:
    sys.exit("libcuda.so.1 cannot be loaded")
device, context = ctypes.c_int(), ctypes.c_void_p()
def call(name, *arguments):
    if code := getattr(cuda, name)(*arguments):
        sys.exit(f"{name} failed with CUDA error {code}")
call("cuInit", 0)
call("cuDeviceGet", ctypes.byref(device), 0)
call("cuDevicePrimaryCtxRetain", ctypes.byref(context), device)
print("open", flush=True)
sys.stdin.read()
"""


@contextlib.contextmanager
def context() -> Iterator[None]:
    """Raises NodeError, with the reason, if none could be opened."""
    if host.still_stuck("cuda"):
        raise host.NodeError("an earlier attempt still has not returned")
    pipe = subprocess.PIPE
    try:
        process = subprocess.Popen(
            ["python3", "-I", "-S", "-c", PROGRAM],
            stdin=pipe,
            stdout=pipe,
            stderr=subprocess.STDOUT,
            env=host.environment(),
            start_new_session=True,
        )
    except OSError as error:
        raise host.NodeError(f"cannot run python3: {error.strerror}") from error
    assert process.stdout is not None
    try:
        if not select.select([process.stdout], [], [], DEADLINE)[0]:
            raise host.NodeError(f"the driver did not answer within {DEADLINE:g}s")
        if (said := process.stdout.readline().decode(errors="replace").strip()) != "open":
            raise host.NodeError(said[:200] or "the attempt crashed")
        yield
    finally:
        try:
            process.communicate(timeout=1)  # so that the next reading does not find it on the GPU
        except subprocess.TimeoutExpired:
            host.abandon("cuda", process)
