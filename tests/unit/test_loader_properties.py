"""Seeded properties of the loader, the units and the placeholders."""

import json
import re
import shlex
import subprocess

import pytest
import yaml
from hypothesis import example, given
from hypothesis import strategies as st

from sparkctl import units
from sparkctl.config import document, placeholders
from sparkctl.config.arguments import split
from sparkctl.config.explain import validate
from sparkctl.config.merge import merge
from sparkctl.config.profile import Profile
from sparkctl.errors import ConfigError
from sparkctl.text import decode_text
from tests.support.texts import llm

TRAPS = st.sampled_from(
    ["on", "No", "y", "0755", "0x1F", "580.10", "1:30", "1e3", ".inf", "1_000", "2026-01-02"]
)
WORDS = TRAPS | st.from_regex(r"[a-m0-9][a-m0-9./=_-]{0,6}", fullmatch=True)
TEXTS = st.text(st.characters(exclude_categories=["Cs"], exclude_characters="\0"), max_size=8) | st.text(
    "a “”\u2019\xa0\t\n#:-'\"\u200b", max_size=8
)


def trees(leaves, keys=WORDS):
    def nested(inner):
        return st.lists(inner, min_size=1, max_size=3) | st.dictionaries(keys, inner, min_size=1, max_size=3)

    return st.dictionaries(keys, st.recursive(leaves, nested, max_leaves=6), min_size=1, max_size=3)


def typed(tree, indent, gap, quotes, depth=0):
    """The lines that a person with these habits would write."""
    heads = [f"{key}:" for key in tree] if isinstance(tree, dict) else ["-"] * len(tree)
    for head, value in zip(heads, tree.values() if isinstance(tree, dict) else tree, strict=True):
        if isinstance(value, str):
            yield f"{indent * depth}{head}{gap}{quotes[:1]}{value}{quotes[1:]}"
        else:
            yield f"{indent * depth}{head}"
            yield from typed(value, indent, gap, quotes, depth + 1)


def parsed(tree):
    return document.parse(json.dumps(tree), "file")


@given(
    trees(WORDS),
    st.sampled_from(["  ", "    ", "\t", "\xa0 ", "\u3000"]),
    st.sampled_from([" ", "\t", "\xa0", "   "]),
    st.sampled_from(["", '""', "''", "“”", "\u2018\u2019"]),
    st.sampled_from(["", " ", "\t", "\xa0# it\u2019s “so”"]),
    st.sampled_from(["\n", "\r\n", "\r", "\n\n"]),
    st.sampled_from(["{}", "---\n{}", "```yaml\n{}```"]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-32"]),
)
def test_any_mix_of_habits_gives_the_same_tree(tree, indent, gap, quotes, tail, end, wrapping, encoding):
    text = wrapping.format("".join(line + tail + end for line in typed(tree, indent, gap, quotes)))
    assert document.parse(decode_text(text.encode(encoding), "file"), "file") == tree


@given(trees(TEXTS), st.sampled_from(['"', "'"]), st.booleans())
def test_text_in_straight_quotes_is_never_changed(tree, style, flow):
    text = yaml.safe_dump(tree, default_style=style, default_flow_style=flow, allow_unicode=True)
    # The one exception: what cannot be seen, at the edge of a line.
    if not re.search(r"(?m)^ *[^\x00-\x7f]|[^\x00-\x7f] *$", text):
        assert document.parse(text, "file") == yaml.safe_load(text)


@given(st.lists(TRAPS, min_size=1, max_size=4), TRAPS)
def test_yamls_traps_arrive_as_typed(words, word):
    text = f"vars: {{v: {word}}}\n" + llm(f"args: [{', '.join(words)}]\n    env:\n      A: {word}")
    profile = validate(Profile, document.parse(text, "file"))
    workload = profile.workloads["llm"]
    assert (workload.args, workload.env, profile.vars) == (tuple(words), {"A": word}, {"v": word})


@given(st.binary(max_size=20) | st.text("ab:-[]{}&*!|>'\"#%@`,? \n\t\r<\\x0“”\xa0").map(str.encode))
def test_any_bytes_are_a_tree_or_an_error_with_a_line(data):
    try:
        assert isinstance(document.parse(decode_text(data, "file"), "file"), str | list | dict | None)
    except ConfigError as error:
        assert re.match(r"file:\d+: \S", str(error))


KEYS = st.sampled_from(
    ["engine", "nodes", "args", "env", "command", "shell", "file", "memory", "needs", "port"]
)


@given(trees(WORDS | st.sampled_from(["vllm", "1G", "${", "²", "", None]), KEYS))
def test_any_settings_are_a_profile_or_an_error_with_a_line(workload):
    tree = merge(parsed({"workloads": {"a": {"engine": "vllm"}}}), parsed({"workloads": {"a": workload}}))
    try:
        assert list(validate(Profile, tree).workloads) == ["a"]
    except ConfigError as error:
        assert all(line.startswith("file:1: workloads.a") for line in str(error).splitlines())


@given(*[trees(WORDS | st.none(), st.sampled_from("abc"))] * 2)
def test_the_later_file_has_the_last_word_and_the_rest_is_kept(base, over):
    def patched(under, patch):
        """RFC 7386, which `extends` follows."""
        if not isinstance(patch, dict):
            return patch
        under = under if isinstance(under, dict) else {}
        changed = {key: patched(under.get(key), value) for key, value in patch.items()}
        return {key: value for key, value in (under | changed).items() if patch.get(key, "") is not None}

    assert merge(parsed(base), parsed(over)) == patched(base, over)


@given(st.lists(st.text("ab -=#|;'\"$“\xa0\u2013", max_size=6), max_size=4))
def test_a_command_line_that_is_quoted_for_a_shell_splits_into_its_words(words):
    assert split(shlex.join(words)) == words


@given(
    st.integers(0, 10**6),
    st.sampled_from([("B", 1), ("M", 2**20), ("G", 2**30), ("GiB", 2**30), ("Gi", 2**30), ("GB", 10**9)]),
    st.sampled_from(["", " ", "\xa0"]),
    st.sampled_from([str, str.lower, str.upper]),
)
def test_a_size_in_any_spelling(count, unit, gap, case):
    assert units.parse_size(case(f"{count}{gap}{unit[0]}")) == count * unit[1]
    assert units.parse_size(case(f"{count}.5{gap}{unit[0]}")) == count * unit[1] + unit[1] // 2


@given(
    st.tuples(*[st.integers(0, 999)] * 3),
    st.sampled_from(["{}h{}m{}s", "{}H {}M {}S", "{} hours {} minutes {} seconds", "{}\xa0hr {}min {}sec"]),
)
def test_a_time_in_any_spelling(parts, form):
    assert units.parse_time(form.format(*parts)) == parts[0] * 3600 + parts[1] * 60 + parts[2]


@given(st.integers(0, 2**50), st.integers(0, 10**8))
def test_sizes_and_times_read_back(size, milliseconds):
    assert units.parse_size(units.exact_size(size)) == size
    assert units.parse_time(units.exact_time(milliseconds / 1000)) == milliseconds / 1000


@given(st.from_regex(r"[0-9.:]{0,5}|-[0-9]{1,3}[Gm]|[0-9],[0-9]{1,3}[Gm]", fullmatch=True))
def test_a_bare_or_negative_number_or_one_with_a_comma_is_refused(text):
    for parse in (units.parse_size, units.parse_time):
        with pytest.raises(ValueError, match="with its unit"):
            parse(text)


VALUES = st.text("a $'\"`\\(){};*\n#~", max_size=12) | st.just("${port}")


@given(st.lists(st.text('a{}$" ', max_size=5).filter(lambda text: text[-1:] != "$"), min_size=1), VALUES)
def test_a_value_is_put_in_once_and_the_text_around_it_stays(pieces, value):
    template = "${model}".join(piece.replace("${", "$${") for piece in pieces)
    assert list(placeholders.names_in(template)) == ["model"] * (len(pieces) - 1)
    assert placeholders.fill(template, {"model": value}) == value.join(pieces)


@given(VALUES.filter(lambda text: not text.startswith("~/")))
def test_a_value_in_json_stays_one_string(value):
    filled = placeholders.fill_json({"a": ["${model}", "x${model}"]}, {"model": value}, "/home")
    assert json.loads(filled) == {"a": [value, f"x{value}"]}


@given(VALUES)
@example("$(exit 3)")
def test_a_value_in_a_script_stays_text_inside_any_quotes(value):
    script, variables = placeholders.fill_script(
        """printf '%s|' ${model} "x${model}" 'y${model}'""", {"model": value}
    )
    done = subprocess.run(
        ["/bin/sh", "-c", script], env=variables, capture_output=True, text=True, check=True
    )
    assert done.stdout == f"{value}|x{value}|y{value}|", shlex.quote(script)
