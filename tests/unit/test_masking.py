"""A secret is masked however a program has escaped it."""

import base64
import csv
import html
import io
import itertools
import json
import random
import shlex
import subprocess
import urllib.parse

import pytest
import yaml

from sparkctl.evidence.redaction import Redactor
from sparkctl.node import secrets


def as_csv(text):
    csv.writer(row := io.StringIO()).writerow([text])
    return row.getvalue().strip()


ESCAPINGS = {
    "plain": str,
    "json": json.dumps,
    "json in UTF-8": lambda text: json.dumps(text, ensure_ascii=False),
    "Go's json": lambda text: json.dumps(text).replace("<", r"\u003c").replace("&", r"\u0026"),
    "PHP's json": lambda text: json.dumps(text).replace("/", r"\/"),
    "repr": repr,
    "ascii": ascii,
    "bytes": lambda text: repr(text.encode()),
    "shell": shlex.quote,
    "url": urllib.parse.quote,
    "form": urllib.parse.quote_plus,
    "html": html.escape,
    "csv": as_csv,
    "yaml": lambda text: yaml.safe_dump(text, width=10_000),
}
PUNCTUATION = "\\\\\"\"'' \t/+=&<>%$`!#;{}é中😀"


def secrets_to_try(count):
    dice = random.Random(0)
    for _ in range(count):
        first, second, before, after = ("".join(dice.choices(PUNCTUATION, k=dice.randint(*k))) for k in SIZES)
        yield f"{before}Tr0ub4dor{first}horse{second}staple{after}".strip()


SIZES = [(1, 4), (1, 4), (0, 2), (0, 2)]


def assert_masked(secret, printed):
    line = f"login {printed} accepted"
    for clean in (secrets.mask(line.encode(), [secret.encode()]).decode(), Redactor([secret]).text(line)):
        assert not any(word in clean for word in ("Tr0ub4dor", "horse", "staple")), (secret, line)
        assert clean.startswith("login ") and clean.endswith(" accepted")


@pytest.mark.parametrize("name", ESCAPINGS)
def test_each_escaping_is_masked_also_inside_json_or_a_repr(name):
    for secret, outer in itertools.product(secrets_to_try(40), (str, json.dumps, repr)):
        assert_masked(secret, outer(ESCAPINGS[name](secret)))


@pytest.mark.parametrize("inner", ["json", "form"])
def test_what_is_escaped_and_then_put_in_a_url_is_masked(inner):
    for secret in secrets_to_try(40):
        assert_masked(secret, urllib.parse.quote(ESCAPINGS[inner](secret)))


def test_what_bash_traces_or_quotes_is_masked():
    for secret in secrets_to_try(10):
        script = ["bash", "-c", 'printf "%q " "$0"; declare -p V; set -x; : "$0"', secret]
        ran = subprocess.run(script, env={"V": secret}, capture_output=True, text=True, check=True)
        assert_masked(secret, ran.stdout + ran.stderr)


@pytest.mark.parametrize("user", ["a:", "me:", "ops:"])
def test_a_password_in_a_basic_header_is_masked(user):
    header = base64.b64encode(f"{user}correct-horse-battery-staple".encode())
    left = secrets.mask(header, [b"correct-horse-battery-staple"])
    assert len(left.replace(secrets.MASK, b"")) <= 12 < len(header)


def test_text_that_only_resembles_a_secret_stays():
    text = b"horse battery, horse-batter, horsex2dbattery, " + b"\\" * 100_000
    assert secrets.mask(text, [b"horse-battery", b"\\\\\\\\\\\\\\\\horse"]) == text
