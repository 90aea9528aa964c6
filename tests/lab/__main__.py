"""`python -m tests.lab [--short | pytest arguments]`: prepare the lab, run pytest in its hub, and clean up."""

import contextlib
import signal
import sys
import tempfile

from tests.lab import hub
from tests.lab.errors import LabError
from tests.lab.prepare import FOR_THE_MAIN_JOB, prepare

# One hub would leave a core idle. The second takes those that mostly wait, and enough others to end with the first.
WHOLE_RUN = (["-m", "not second_hub"], ["-m", "second_hub"])
# The main job: from unboxed nodes to a model in Docker, and a real engine across two nodes that is recovered.
SHORT_RUN = (
    ["tests/lab/test_first_steps.py::test_init_setup_and_up_for_a_docker_tp4_and_a_native_tp2"],
    ["tests/lab/test_real_engine.py"],
)


def run_side_by_side(argument_lists):
    """The first hub prints as it goes, and the other's report follows."""
    with contextlib.ExitStack() as cleanup:
        held_back = cleanup.enter_context(tempfile.TemporaryFile("w+"))
        processes = [
            cleanup.enter_context(hub.started(hub.pytest_with(arguments), held_back if number else None))
            for number, arguments in enumerate(argument_lists)
        ]
        # Ctrl-C reaches pytest directly, and it should get to print its summary.
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        for number in (signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, lambda *_: [process.kill() for process in processes])
        statuses = [process.wait() for process in processes]
        held_back.seek(0)
        print(held_back.read(), end="")
        return max(status if status >= 0 else 128 - status for status in statuses)


def main():
    try:
        if sys.argv[1:] == ["--short"]:
            prepare(FOR_THE_MAIN_JOB)
            return run_side_by_side(SHORT_RUN)
        prepare()
        return run_side_by_side([sys.argv[1:]] if sys.argv[1:] else WHOLE_RUN)
    except LabError as error:
        print(f"The lab cannot run: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 128 + signal.SIGINT


if __name__ == "__main__":
    sys.exit(main())
