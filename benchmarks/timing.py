"""Stopwatches, and one way to print what they said."""

import ctypes
import http.client
import json
import os
import statistics
import subprocess
import time


def seconds(action):
    began = time.monotonic()
    action()
    return time.monotonic() - began


def timed(argv, env=None):
    return seconds(lambda: _finish(_start(argv, env)))


def in_turns(commands, trials):
    """The median seconds of each `(argv, env)`. Taking turns makes a busy moment fall on all alike."""
    rounds = [[timed(*command) for command in commands.values()] for _ in range(trials)]
    return dict(zip(commands, map(statistics.median, zip(*rounds, strict=True)), strict=True))


def to_first_token(argv, env, address, model):
    """Seconds until the server gives a client a token, and until the command returns."""
    began = time.monotonic()
    process = _start(argv, env)
    while not answers(address, model):
        if process.poll() or time.monotonic() - began > 300:
            _finish(process)
            raise TimeoutError("no token came")
        time.sleep(0.01)
    token = time.monotonic() - began
    _finish(process)
    return token, time.monotonic() - began


def answers(address, model):
    connection = http.client.HTTPConnection(address, 8000, timeout=5)
    question = {"model": model, "messages": [{"role": "user", "content": "Hello"}], "max_tokens": 1}
    try:
        connection.request(
            "POST", "/v1/chat/completions", json.dumps(question), {"Content-Type": "application/json"}
        )
        return connection.getresponse().status == 200
    except (OSError, http.client.HTTPException):
        return False
    finally:
        connection.close()


def _start(argv, env):
    return subprocess.Popen(
        argv, env=env, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )


def _finish(process):
    said = process.communicate(timeout=300)[0]
    if process.returncode:
        raise RuntimeError(f"{process.args} exited with {process.returncode}:\n{said[-6000:]}")


def show(what, times):
    print(
        f"{what}: median {statistics.median(times):.2f} s, {min(times):.2f} to {max(times):.2f}", flush=True
    )


def megabytes(process):
    return process.memory_info().rss / 1e6


def cpu_clock(process):
    """A function that gives a process's CPU seconds. Unlike the ticks in /proc, it misses no short burst."""
    clock = ctypes.c_int()
    if error := ctypes.CDLL(None).clock_getcpuclockid(process.pid, ctypes.byref(clock)):
        raise OSError(error, os.strerror(error))
    return lambda: time.clock_gettime(clock.value)
