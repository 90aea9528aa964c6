"""Nothing that is derived or looked for lacks a source, and the drift command can fail."""

import argparse
import ast
import re
import zipfile
from collections import defaultdict
from pathlib import Path

import pytest

import sparkctl.engines
from scripts.drift import in_engine, packages
from scripts.drift.__main__ import main
from scripts.drift.launches import launches, profiles
from sparkctl.engines import logs, names
from sparkctl.plan import caches

A_NAME = re.compile(r"--?[a-z][\w-]*|[A-Z][A-Z\d]*_\w+|(vllm|sglang|llamacpp):\w+|flare_\w+")
NOT_AN_ENGINES = {"-m", "-c", "--security-opt"}  # Python's, the shell's and Docker's


def test_every_name_in_the_engines_code_has_a_source():
    files = Path(sparkctl.engines.__file__).parent.glob("*.py")
    nodes = (node for file in files for node in ast.walk(ast.parse(file.read_text())))
    texts = {node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str)}
    used = set(filter(A_NAME.fullmatch, texts))
    assert {"MAX_JOBS", "NCCL_IB_HCA", "vllm:num_requests_running"} <= used
    assert used - NOT_AN_ENGINES - dict(names.sources()).keys() == set()


def test_the_shipped_profiles_and_the_manuals_examples_reach_the_parsers():
    found = {launch.name: launch.words for launch in launches(profiles())}
    assert "--headless" in found["glm-tp2, rank 1"]
    assert "--sleep-on-idle" in found["deepseek-tp4, rank 3"]
    assert {"gpt-oss, rank 0", "on-ray, rank 0", "starter, rank 0", "plain-sglang, rank 1"} <= found.keys()


@pytest.fixture
def wheel(tmp_path):
    """An SGLang that has every text where its source says, until `change` edits its files."""

    def write(change):
        files = defaultdict(str)
        for _, source in (*names.sources(), *logs.sources(), *caches.sources()):
            if source.project == "sglang":
                files[source.file + "a.py" * source.file.endswith("/")] += f"{source.text}\n"
        with zipfile.ZipFile(tmp_path / "sglang-9-py3-none-any.whl", "w") as archive:
            for file in files.items():
                archive.writestr(*change(*file))
        return archive.filename

    return write


@pytest.mark.parametrize(
    ("change", "code", "said"),
    [
        (lambda name, text: (name, text), 0, "ok"),
        (lambda name, text: (name.replace("metrics_collector", "counters"), text), 0, "moved: sglang:"),
        (lambda name, text: (name, text.replace("num_queue_reqs", "queued")), 1, "sglang:num_queue_reqs"),
        (lambda name, text: (name, text.replace("mem_fraction_static", "share")), 1, "--mem-fraction-static"),
        (lambda name, text: (name, text.replace("Load weight begin", "Loading")), 1, "Load weight begin"),
    ],
)
def test_a_renamed_metric_flag_or_log_line_is_drift(wheel, capsys, change, code, said):
    assert main([wheel(change), "--no-parsers"]) == code
    assert said in capsys.readouterr().out


def test_a_package_that_cannot_be_read_is_not_called_ok(tmp_path, capsys):
    (broken := tmp_path / "sglang-9-py3-none-any.whl").write_text("half a download")
    assert main([str(broken), "--no-parsers"]) == 2
    assert capsys.readouterr().out.startswith("unknown")


def test_a_parser_is_held_to_exact_and_complete_names():
    parser = argparse.ArgumentParser()
    parser.add_argument("--tp-size", "--tensor-size", type=int)
    parser.add_argument("--model-path")
    parser.add_argument("--model")
    questions = {
        "launches": [("exact", ["--tp-size", "2"]), ("short", ["--tp", "2"]), ("value", ["--tp-size", "x"])],
        "options": [
            (["--tp-size"], []),
            (["--model-path"], ["--model"]),
            (["--gone"], []),
            (["--model"], []),
        ],
    }
    found = [name for name, _ in in_engine.problems(parser, parser.parse_args, questions)]
    assert found == ["short", "value", "--tp-size", "--model-path", "--gone"]


def test_what_a_package_holds_is_never_left_unchecked():
    cited = [source for _, source in (*names.sources(), *logs.sources(), *caches.sources())]
    unchecked = {source.project for source in cited if not packages.package_of(source)}
    assert unchecked & set(packages.NAMES) == set()
    assert "ggml-org/llama.cpp" not in unchecked
