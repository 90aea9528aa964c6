"""Placeholders, braces and quoting, held against `str.format` and the real bash."""

import contextlib
import subprocess

import pytest
import yaml
from hypothesis import example, given, settings
from hypothesis import strategies as st

from sparkctl.config import document, placeholders
from sparkctl.home import Home
from sparkctl.recipes import shell
from sparkctl.recipes.convert import Conversion
from sparkctl.recipes.importer import import_recipes
from sparkctl.recipes.profile_text import profile_text
from sparkctl.recipes.recipe import Unconvertible
from sparkctl.recipes.template import Values, for_profile, literal, plain, render
from tests.recipes.launching import ranks_of

DEFAULTS = {
    "n": 3,
    "t": True,
    "z": None,
    "m": {"a": 1},
    "u": "http://h:{n}",
    "j": '{"k":{n}}',
    "j2": '{{"k":"v"}}',
}


def joined(*parts, most=8):
    return st.lists(st.sampled_from(parts), max_size=most).map("".join)


def bash_words(text, folder):
    """The text is generated from an alphabet that names no command."""
    script = f"words() {{ for word; do printf '%s\\0' \"$word\"; done; }}\nwords {text}"
    done = subprocess.run(["bash", "-c", script], capture_output=True, cwd=folder, check=True)
    return done.stdout.decode().split("\0")[:-1]


@pytest.fixture(scope="module")
def empty(tmp_path_factory):
    return tmp_path_factory.mktemp("empty")


@pytest.mark.parametrize(
    ("template", "result"),
    [
        ("{n} {t} {m} {u}", "3 True {'a': 1} http://h:3"),
        ("{nope} {z} {n:03d}", "{nope} {z} {n:03d}"),
        ("{j} {j2}", '{"k":{n}} {"k":"v"}'),
        ('{"a":{"b":1}}', '{"a":{"b":1}}'),
        ('{"a":{n}}', '{"a":3}'),
        ('{{"a":{{"b":1}}}}', '{"a":{"b":1}}'),
        ('{{"a":{n}}}', '{"a":3}'),
        ("{{n}}", "{n}"),
        ('{{"a":1}} {"b":{"c":1}}', '{"a":1} {"b":{"c":1}}'),
        ("${FOO} ${n}", "${FOO} $3"),
        ("\n a \\ \t\n b \\\n", "a \\\n b "),
    ],
)
def test_braces(template, result):
    assert plain(render(template, Values(DEFAULTS))) == result


def test_defaults_that_mention_themselves_end():
    assert plain(render("{a}", Values({"a": "x{a}"}))) == "x" * 10 + "{a}"
    with pytest.raises(Unconvertible, match="mention itself"):
        render("{a}", Values({"a": "{a}" * 50}))


@given(joined("{{", "}}", "{a}", "{b}", '"', ":", "a", " x", "$", most=12), joined("1", " ", "é", "$", "'"))
def test_what_eugrs_launcher_accepts_comes_out_as_it_did_there(text, value):
    template, defaults = "x{{" + text + "}}", {"a": value, "b": 0.5}
    assert plain(render(template, Values(defaults))) == template.format(**defaults)


@given(
    joined("{", "}", "{a}", "{b}", "$", "${", "$$", "x", most=12), joined("$", "{", "}", "${a}", "x", most=4)
)
def test_a_profile_fills_in_to_the_same_text_whatever_the_braces(template, value):
    variables = {}

    def placeholder(use):
        variables[f"vars.{use.name}"] = use.text
        return f"vars.{use.name}"

    with contextlib.suppress(Unconvertible):
        rendered = render(template, Values({"a": value, "b": 7}))
        assert placeholders.fill(for_profile(rendered, placeholder), variables) == plain(rendered)


BARE = joined("a", "-", "=", "é", "{", "}", ",", "#", "\\ ", "\\'", '\\"', "\\$", "*", "[", "]", "~", most=3)
SINGLE = joined("a", " ", '"', "$", "\\", "{", "\n", "#", most=4).map("'{}'".format)
DOUBLE = joined("a", " ", "'", '\\"', "\\$", "\\\\", "\\a", "\\\n", "\n", "#", most=4).map('"{}"'.format)
GAPS = st.sampled_from([" ", "\t", " \\\n  ", "\\\n"])


@settings(max_examples=100)
@given(st.lists(BARE | SINGLE | DOUBLE | GAPS, max_size=8).map("".join))
def test_words_are_split_as_bash_splits_them(empty, text):
    try:
        words = shell.split(literal(f"x {text}"))
    except Unconvertible:
        assert "#" in text, "only a comment can hide the end of a quote here"
        return
    assert words is None or list(map(plain, words)) == bash_words(f"x {text}", empty)


@pytest.mark.parametrize(
    "text",
    ["a; b", "a\nb", "a $B", 'a "$B"', "a `b`", "a | b", "a >b", "a ~/b", "a {b,c}", "a /b/*", "a # c\nb"],
)
def test_what_only_a_shell_can_do_is_left_to_one(text):
    assert shell.split(literal(text)) is None


VALUES = joined("1", "a", " ", "é", "{", "}", ":", ",", "#", '"', "$", "${", "null", "\\", "0.70", most=5)
ARGUMENTS = st.sampled_from(
    ["'{a}'", "--x='{b}'", "{c}", "'$'{c}", "'{{\"k\":{c}}}'", "'{a}{b}'", "''", "no", "'~'"]
)


@settings(max_examples=40)
@given(st.lists(ARGUMENTS, max_size=5), VALUES, VALUES, st.sampled_from([1, 0.5, True, "1 2", "", '"a b"']))
def test_the_engine_gets_the_words_that_bash_would_have_given_it(tmp_path_factory, arguments, a, b, c):
    folder, defaults, text = tmp_path_factory.mktemp("home"), {"a": a, "b": b, "c": c}, " ".join(arguments)
    recipe = {
        "model": "o/m",
        "container": "o/i",
        "defaults": defaults,
        "command": f"vllm serve o/m --mark {text}",
    }
    (folder / "it.yaml").write_text(yaml.safe_dump(recipe))
    home = Home.find(str(folder))

    [outcome] = import_recipes(home, [folder / "it.yaml"], force=False)

    assert outcome.error is None
    argv = list(ranks_of(home, "it")[0].argv)
    assert argv[argv.index("--mark") + 1 :] == bash_words(plain(render(text, Values(defaults))), folder)


TEXT = st.text(st.characters(exclude_categories=["Cs"], exclude_characters="\0"), max_size=8) | joined(
    "a",
    " ",
    "\n",
    "\t",
    "#",
    ": ",
    "-",
    "'",
    '"',
    "“",
    "”",
    "\xa0",
    "~",
    "null",
    "\\",
    "]",
    "\x85",
    "\r",
    ".",
    "---",
)


@settings(max_examples=100)
@given(TEXT, st.lists(TEXT, min_size=1, max_size=4))
@example("a\nworkloads: {}", ["a\n\tb\n", "a\n “b”\n", "a\n  \nb", "a\n\xa0b"])
def test_any_text_is_read_back_from_the_profile_as_it_was(text, words):
    profile = {"description": text, "env": {"A": text}, "args": words, "mods": [*words, "x" * 80]}
    assert document.parse(profile_text(Conversion(profile, [text], words), text), "it.yaml") == profile
