"""Short keys, counts, the values of `--vary`, the suite's file, and the edit of `releases keep`."""

import pytest

from sparkctl.config.files import load_profile
from sparkctl.config.keeping import make_edit, plan_edit
from sparkctl.config.suite import load_suite
from sparkctl.errors import ConfigError, Refused
from sparkctl.home import Home
from sparkctl.policy.variations import values_in
from sparkctl.units import GIB, parse_count

PROFILE = """\
# Mine.
workloads:
    qwen:
        engine: vllm   # for now
        model: ~/models/small
        memory:
            reserve: 28GiB  # ComfyUI needs it
        args:
            - --seed  # lucky
            - 1

# The end.
"""


@pytest.fixture
def home(tmp_path):
    (tmp_path / "profiles").mkdir()
    (tmp_path / "profiles/prod.yaml").write_text(PROFILE)
    return Home.find(str(tmp_path))


@pytest.mark.parametrize("key", ["memory.reserve", "qwen.memory.reserve", "workloads.qwen.memory.reserve"])
def test_a_key_may_be_short(home, key):
    settings = [f"{key}=16GiB", "expect.kv_tokens=>=3M,<4.5M"]
    workload = load_profile(home, "prod", settings).settings.workloads["qwen"]

    assert (workload.memory.reserve, workload.expect.kv_tokens) == (16 * GIB, ">=3000000,<4500000")


def test_with_two_workloads_a_bare_key_names_neither(home):
    (home.config / "profiles/both.yaml").write_text("extends: [prod, comfy]\n")

    with pytest.raises(ConfigError, match=r"write qwen\.memory\.reserve or comfy\.memory\.reserve"):
        load_profile(home, "both", ["memory.reserve=16GiB"])


def test_counts_and_values():
    assert list(map(parse_count, ["8k", "8K", "3M", "2.93M", "256Ki", "1_000"])) == [
        8000,
        8000,
        3 * 10**6,
        2_930_000,
        2**18,
        1000,
    ]
    for text in ("8.000", "-1", "8kb", ""):
        with pytest.raises(ValueError, match="whole number"):
            parse_count(text)
    assert values_in("[-a, b], {c: 1, d: 2},'e,f',it's,g") == [
        "[-a, b]",
        "{c: 1, d: 2}",
        "'e,f'",
        "it's",
        "g",
    ]


@pytest.mark.parametrize(
    ("text", "outcome"),
    [
        ("", (0,)),
        ("context: 8k", (8000,)),
        ("context: 0, 8k", (0, 8000)),
        ("context: [512, 768]", (512, 768)),
        ("context: 8,192", "suite.yaml:1: context: .* write 8192"),
        ("context: [131,072]", "write 131072"),
        ("context: []", "cannot be empty"),
        ("runs: 1\nconcurrency: [1, 0]", r"suite.yaml:2: concurrency\[1\]: must be at least 1"),
        ("questions: {tools: {ask: a, answer: b}}", "built-in check"),
    ],
)
def test_the_suites_file(home, text, outcome):
    home.suite_file.write_text(text)

    if isinstance(outcome, tuple):
        assert load_suite(home).context == outcome
    else:
        with pytest.raises(ConfigError, match=outcome):
            load_suite(home)


@pytest.mark.parametrize(
    ("setting", "old", "new"),
    [
        ("memory.reserve=16GiB", "28GiB", "16GiB"),
        ("memory={reserve: 16GiB}", "28GiB", "16GiB"),
        ("memory.needs=1GiB", "needs it\n", "needs it\n            needs: 1GiB\n"),
        ("env.NOTE='a: #b'", "- 1\n", '- 1\n        env:\n          NOTE: "a: #b"\n'),
        ("args=[-x, 2]", "\n            - --seed  # lucky\n            - 1", " [-x, 2]\n          # lucky"),
        ("memory.reserve=null", "28GiB", "null"),
        ("known_good_after=1h", "- 1\n", "- 1\nknown_good_after: 1h\n"),
    ],
)
def test_an_edit_changes_only_its_setting(home, setting, old, new):
    assert plan_edit(home, "prod", [setting]).text == PROFILE.replace(old, new)


@pytest.mark.parametrize(
    ("text", "edited"),
    [
        ("workloads: {a: {engine: vllm}}", "workloads: {a: {memory: {reserve: 1GiB}, engine: vllm}}\n"),
        (
            "x-m: &m {needs: 2GiB}\nworkloads:\n  a:\n    engine: vllm\n    memory: *m # shared\n",
            "x-m: &m {needs: 2GiB}\nworkloads:\n  a:\n    engine: vllm\n    memory: {<<: *m, reserve: 1GiB} # shared\n",
        ),
        (
            "workloads:\n  a:\n    memory: # later\n    engine: vllm\n",
            "workloads:\n  a:\n    memory: {reserve: 1GiB} # later\n    engine: vllm\n",
        ),
    ],
)
def test_other_ways_to_write_a_profile(home, text, edited):
    (home.config / "profiles/prod.yaml").write_text(text)

    assert plan_edit(home, "prod", ["a.memory.reserve=1GiB"]).text == edited


def test_an_edit_that_an_alias_would_spread_is_refused(home):
    text = "workloads:\n  a: {engine: vllm, memory: &m {reserve: 2GiB}}\n  b: {engine: comfyui, memory: *m}\n"
    (home.config / "profiles/prod.yaml").write_text(text)

    with pytest.raises(Refused, match="by hand"):
        plan_edit(home, "prod", ["a.memory.reserve=1GiB"])


def test_the_old_file_is_kept_and_a_shipped_profile_is_extended(home):
    file, windows = home.config / "profiles/prod.yaml", PROFILE.replace("\n", "\r\n").encode()
    file.write_bytes(windows)

    backups = [make_edit(plan_edit(home, "prod", [f"memory.reserve={size}GiB"])) for size in (16, 20)]

    assert file.read_bytes() == windows.replace(b"28", b"20") and backups[0].read_bytes() == windows
    assert backups[0] != backups[1] and not plan_edit(home, "prod", ["memory.reserve=20G"]).diff
    assert make_edit(plan_edit(home, "qwen-tp2", ["qwen.memory.reserve=17GiB"])) is None
    assert load_profile(home, "qwen-tp2").settings.workloads["qwen"].memory.reserve == 17 * GIB


@pytest.mark.parametrize(
    ("old", "setting", "new"),
    [
        ("args: [ # a\n      -x, # b\n      # c\n    ] # d", "args=[-y]", "args: [-y] # d|# a|# b|# c"),
        ('args: # a\n      - "no #comment" # b\n      - -x # c', "args=[-y]", "args: [-y]|# a|# b|# c"),
        ("args: &mine # a\n      - -x", "args=[-y]", "args: [-y]|# a"),
        ("model: >- # a\n      org/old #name", "model=org/new", "model: org/new|# a"),
        ("model: # a\n      org/old", "model=org/new", "model: org/new|# a"),
    ],
)
def test_the_comments_inside_a_replaced_value_stay(home, old, setting, new):
    text = "workloads:\n  a:\n    {}\n    engine: vllm\n"
    (home.config / "profiles/prod.yaml").write_text(text.format(old))

    assert plan_edit(home, "prod", [setting]).text == text.format(new.replace("|", "\n      "))
