"""However a file was saved or pasted, it means what the clean one does, or the cause and line are named."""

import pytest

from sparkctl.cli.commands.run import read_lines
from sparkctl.cluster.secrets import secrets_of
from sparkctl.config import document
from sparkctl.config.files import load_cluster, load_profile
from sparkctl.errors import ConfigError
from sparkctl.plan.catalog import check_files
from tests.support.texts import PLAIN, llm

SAVED = {
    "a mark": b"\xef\xbb\xbf" + PLAIN.encode(),
    "two marks": "\ufeff\ufeff" + PLAIN,
    "CRLF": PLAIN.replace("\n", "\r\n"),
    "CR": PLAIN.replace("\n", "\r"),
    **{name: PLAIN.encode(name) for name in ("utf-16", "utf-16-le", "utf-16-be", "utf-32")},
    "non-breaking spaces": PLAIN.replace(" ", "\xa0"),
    "non-breaking spaces in brackets": llm("args:\xa0[--seed,\xa07\xa0]\xa0#\xa0why\xa0"),
    "non-breaking spaces in a line": llm("args: --seed\xa07"),
    "a space of no width": PLAIN.replace("\n", "\u200b\n\u200b"),
    "tabs": PLAIN.replace("  ", "\t"),
    "one line with a tab": PLAIN.replace("    engine", "\tengine"),
    "tabs between and after": PLAIN.replace(": ", ":\t").replace("- ", "-\t").replace("\n", "\t# a\n\t\n"),
    "curly quotes": llm("args: [“--seed”, \u20187\u2019]").replace("org/name", "„org/name“  # a"),
    "curly quotes in a line": llm("args: --seed “7\u2033"),
    "a fence": f"\n```yaml\n{PLAIN}```\n",
    "markers": f"%YAML 1.2\n---\n{PLAIN}...\n---\n# the end\n",
    "all indented": "".join(f"    {line}\n" for line in PLAIN.splitlines()),
    "empty sections": f"vars:\nguard:\n{PLAIN}    env:\n      # A: 1\n    memory:\n    docker:\n",
    **{name: PLAIN.replace("vllm", name) for name in ("vLLM", "VLLM", "\uff56\uff4c\uff4c\uff4d")},
    "a merge": llm("<<: {model: other, args: [--seed, 7]}"),
    "an anchor of one's own": "x-usual: &usual [--seed, 7]\n" + llm("args: *usual"),
    "JSON": '{\n\t"workloads": {"llm": {"engine":"vllm", "model": "org/name", "args": ["--seed", 7]}}\n}',
    "a command line": "workloads: {llm: {engine: vllm, args: '$ vllm serve org/name --seed 7'}}",
    "a block": "workloads:\n llm:\n  engine: vllm\n  args: |\n   /bin/vllm serve org/name \\ \n     --seed 7\n",
    "a folded line": "workloads:\n llm:\n  engine: vllm\n  args: vllm serve org/name \\\n     --seed 7\n",
}


def saved(text):
    return text if isinstance(text, bytes) else text.encode()


@pytest.mark.parametrize("how", SAVED)
def test_a_file_means_the_same_however_it_was_saved(release_of, how):
    assert release_of(saved(SAVED[how])).model_dump() == release_of(PLAIN).model_dump()


@pytest.mark.parametrize(
    ("written", "value"),
    [
        ("“a, b: #c”", "a, b: #c"),
        ("\u2018{“a”: 1}\u2019", '{"a": 1}'),
        ("“a” and “b”", "“a” and “b”"),
        ("it\u2019s “so”", "it\u2019s “so”"),
        ('"“a”"', "“a”"),
        ('"a\xa0b\tc"', "a\xa0b\tc"),
        ("|\n  cat <<-E\n  \t“a”\xa0\n  \tE\n", "cat <<-E\n\t“a”\xa0\n\tE\n"),
        ("|\n  ```\n  a\n  ```\n", "```\na\n```\n"),
        ("!!str null", "null"),
    ],
)
@pytest.mark.parametrize("before", ["", "b:\xa0“c”\t\n"])
def test_only_structure_is_forgiven_and_text_stays_as_typed(before, written, value):
    assert document.parse(f"{before}a: {written}", "file")["a"] == value


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (llm("port: 1").replace("    port", "\tport"), ":5: a tab is used among spaces"),
        (llm("port: [1").replace("  ", "\t"), "flow sequence that starts on line 5"),
        (llm("model: again").replace("  ", "\t"), ':5: "model" is already set on line 4'),
        (llm("model: again").replace("\n", "\r").encode("utf-16"), ':5: "model" is already set on line 4'),
        (llm("cwd: “~/a"), ":5: workloads.llm.cwd: “~/a starts with a curly quote"),
        (llm('cwd: "~/a”\n    port: 1'), ":5: not valid YAML: a curly quote here has no partner"),
        (llm('cwd: "~/a\n    port: 1'), ":5: not valid YAML: this quote is never closed"),
        (llm("args: --a “b c"), ":5: workloads.llm.args: has a curly quote without a partner"),
        (llm("args: \u2013seed 7"), '"\u2013seed" starts with a long dash'),
        (llm("args: [a, \u2014seed=7]"), 'args[1]: "\u2014seed=7" starts with a long dash'),
        (llm("po\u200brt: 1"), ':5: workloads.llm.po<U+200B>rt: unknown key; did you mean "port"?'),
        (llm("port:1\n    nodes: 1"), ":5: not valid YAML: write `key: value`, with a space"),
        (llm("port\uff1a1\n    nodes: 1"), ":5: not valid YAML: this colon is a full-width one"),
        (llm("cwd: a: b"), ":5: not valid YAML: a value that holds a colon and a space needs quotes"),
        (llm(" port: 1"), ":5: not valid YAML: this line does not line up"),
        (llm("requires:\n      driver: >=580"), ":6: not valid YAML: a value that starts with > or |"),
        (llm("args: [--origins, *]"), ":5: not valid YAML: to YAML `*` names an anchor"),
        (llm("args: [@file]"), ":5: not valid YAML: a value that starts with @"),
        (llm('ready: {log: "\\d+"}'), ':5: not valid YAML: inside "..." a backslash starts an escape'),
        ("<<<<<<< HEAD\n" + PLAIN, ":1: not valid YAML: a merge left its conflict markers"),
        # Valid YAML, in which something would be lost.
        (llm("memory: {reserve:28GiB}"), ":5: an entry inside {...} has no value"),
        (llm("env: {CUDA_VISIBLE_DEVICES: 0,1}"), ":5: an entry inside {...} has no value"),
        (llm("env:\n      A: !secret b"), ":6: to YAML `!` starts a tag"),
        (llm("env:\n      A: &b7"), ":6: to YAML `&` starts an anchor"),
        (llm("env:\n      A: #fff"), ':6: A has no value; write "" for empty text'),
        (PLAIN.replace("- 7", " - 7"), ":7: this `-` is indented further"),
        (
            "extends: qwen-tp2\nworkloads:\n qwen:\n  port:\n",
            ":4: port has no value; give one, or null to delete",
        ),
        ("workloads:\n  llm:\n", ":2: llm has no settings"),
        (f"{PLAIN}---\n{PLAIN}", ":9: a second document starts"),
        (b"vars: {}\r\ndescription: caf\xe9\r\n", ":2: this is not UTF-8"),
        (b"{\\rtf1\\ansi workloads:}", ":1: this is rich text"),
        (llm("cwd: \x1b[32ma"), ":5: the control character U+001B"),
        # The limits.
        ("#" * 2**20 + "\n", "larger than 1 MiB"),
        ("a: &a [*a]\n", ":1: nested more than 32 deep"),
        ("a: " + "[" * 5000, ":1: nested more than 32 deep"),
        (
            "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(25)),
            "50,000 values",
        ),
        (f"a: &a {'x' * 5000}\nb: [{'*a,' * 300}]", "more than 1 MiB of text, once aliases are followed"),
    ],
    ids=lambda value: ascii(value)[-40:],
)
def test_what_is_ambiguous_or_too_much_is_named_with_its_line(release_of, text, expected):
    with pytest.raises(ConfigError) as raised:
        release_of(saved(text))
    assert expected in str(raised.value)


def test_a_file_with_no_plain_space_left_gets_them_back_inside_its_values_too(release_of):
    text = llm('env: {A: "b c"}').replace(" ", "\xa0")
    assert release_of(text.encode()).workloads[0].settings.env == {"A": "b c"}


def test_a_chain_of_too_many_files_is_refused(release_of):
    chain = {f"p{number}": f"extends: p{number + 1}" for number in range(70)}
    with pytest.raises(ConfigError, match="more than 64 files"):
        release_of("extends: p0", p70=PLAIN, **chain)


def test_an_empty_section_keeps_what_it_inherits_and_null_deletes_it(release_of):
    parent = llm("env: {A: 1}\n    args: [--a]")
    child = "extends: parent\nworkloads:\n  llm:\n    env:{0}\n    args:{0}\n"
    kept, deleted = (release_of(child.format(word), parent=parent).workloads[0] for word in ("", " null"))
    assert (kept.settings.env, kept.settings.args) == ({"A": "1"}, ("--a",))
    assert (deleted.settings.env, deleted.settings.args) == ({}, ())


def test_a_reader_that_allows_a_repeated_key_hears_of_it_once():
    heard = []
    tree = document.parse("a:\n\tb: 1\n\tb: 2\n", "file", repeated=heard.append)
    assert (tree, [key.where.line for key in heard]) == ({"a": {"b": "2"}}, [3])


def test_a_name_is_one_file_whatever_its_suffix(home):
    (home.config / "profiles/it.YML").write_text(PLAIN)
    (home.config / "profiles/._it.yaml").write_bytes(b"\0\5\26\7")
    (home.config / "cluster.YML").write_text("nodes: [a]\nmetrics:\n")
    assert list(load_profile(home, "it").settings.workloads) == ["llm"]
    assert load_cluster(home).metrics is None
    assert check_files(home, [])[0]["notes"] == [
        "`metrics:` is empty, so it is off; `metrics: {}` turns it on"
    ]

    (home.config / "profiles/it.yaml").write_text(PLAIN)
    (home.config / "cluster.yaml").write_text("nodes: [b]")
    cluster, profile = check_files(home, [])
    assert check_files(home, [str(home.cluster_file)]) == [cluster]
    assert cluster["notes"] == ["cluster.YML in the same folder is not read; remove or rename it"]
    assert 'it.YML beside it is called "it" too' in profile["error"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_keys_and_lists_of_items_are_read_however_they_were_saved(release_of, home, encoding, end):
    (home.config / "profiles/key").write_bytes(f" sk-1\u200b\xa0{end}{end}".encode(encoding))
    (placed,) = release_of(llm("api_key_file: key")).workloads
    assert list(secrets_of(placed, 0).values()) == ["sk-1"]
    items = ["a café ", "“b”\xa0\u2028c"]
    assert read_lines(end.join([items[0], " ", items[1], ""]).encode(encoding), "items") == items


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be", "utf-16", "utf-8-sig"])
def test_a_list_may_begin_with_any_character(encoding):
    lines = ["“A cat” on a roof", "猫"]
    assert read_lines("\n".join(lines).encode(encoding), "list") == lines
