"""Stand-ins for batch jobs and a small service, and for the `python` of a virtual environment."""

import os
import sys
from pathlib import Path

from ..hardware import Hardware
from ..state import GIB, Json
from . import flags
from .rank import Failure, Rank
from .work import OUT_OF_MEMORY, Work, amount

LTX_MODULE = "ltx_pipelines.distilled"
LTX_GIB = 25
SPEECH_GIB = 6
LTX_FLAGS: flags.Table = {
    **flags.each(str, "--transformer-path --text-encoder-path --video-vae-path --audio-vae-path"),
    **flags.each(str, "--spatial-upsampler-path --output-path --prompt --quantization"),
    **flags.each(flags.count, "--num-frames --width --height"),
    "--seed": int,
}
JOB_FLAGS: flags.Table = {**flags.each(amount, "--gib --seconds --gib-per-second"), "--until": str}


def venv_python(hardware: Hardware, words: list[str]) -> None:
    """The first word is the environment's own `python`. Whatever has no stand-in goes to the real one."""
    sys.argv[:] = words
    python, *words = words
    project = Path(python).absolute().parents[2].name
    words = words[1:] if words[:1] == ["-u"] else words
    if project == "ComfyUI" and words and Path(words[0]).name == "main.py" and os.path.isfile(words[0]):
        from .comfyui import main

        main(hardware, words[1:])
    if project == "LTX-2" and words[:2] == ["-m", LTX_MODULE]:
        rank = Rank(hardware, "ltx", 0)
        rank.run(lambda: _make_clip(rank, words[2:]))
    os.execv(sys.executable, [sys.executable, *sys.argv[1:]])


def gpu_job(hardware: Hardware, words: list[str]) -> None:
    def job() -> None:
        options = _parse("gpu-job", JOB_FLAGS, words, required="--gib")
        work = Work(**{flag[2:].replace("-", "_"): value for flag, value in options.items()})
        _take_gpu(rank, work.gib)
        rank.log(f"holding {work.gib:g} GiB")
        work.keep_going(rank)
        rank.log("done")

    rank = Rank(hardware, "gpu-job", 0)
    rank.stream = 1
    rank.run(job)


def speech(hardware: Hardware, words: list[str]) -> None:
    def serve() -> None:
        _parse("speech-server", {}, words, required="")
        _take_gpu(rank, SPEECH_GIB)
        rank.idle()

    rank = Rank(hardware, "speech", 0)
    rank.run(serve)


def _make_clip(rank: Rank, words: list[str]) -> None:
    options = _parse("distilled.py", LTX_FLAGS, words, required="--prompt --output-path")
    if options.get("--num-frames", 1) % 8 != 1:
        raise Failure("ValueError: the number of frames must be 8k+1")
    _take_gpu(rank, LTX_GIB)
    rank.log(f"Generating: {options['--prompt']}")
    Work().keep_going(rank)
    if "fail" in options["--prompt"]:
        raise Failure("RuntimeError: the prompt asked this simulated render to fail")
    try:
        Path(options["--output-path"]).write_bytes(b"Simulated clip: " + os.fsencode(options["--prompt"]))
    except OSError as error:
        raise Failure(f"{type(error).__name__}: {error}") from None
    rank.log(f"Video saved to {options['--output-path']}")


def _parse(program: str, table: flags.Table, words: list[str], required: str) -> Json:
    options, _ = flags.parse(program, flags.ARGPARSE, table, words)
    if missing := [flag for flag in required.split() if flag not in options]:
        raise Failure(f"{program}: error: the following arguments are required: {', '.join(missing)}", 2)
    return options


def _take_gpu(rank: Rank, gib: float) -> None:
    rank.open_gpu()
    rank.load_weights(gib * GIB, [], OUT_OF_MEMORY)
    rank.ready()
