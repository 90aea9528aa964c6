"""The manual holds: its examples load, its links lead somewhere, and its references are the code's."""

import re
import typing
from urllib.parse import unquote

import pytest
from pydantic import BaseModel, ValidationError

from scripts import reference
from sparkctl.cli.commands.schema import MODELS, model_of
from sparkctl.config import document
from sparkctl.config.merge import merge
from sparkctl.home import Home
from sparkctl.plan.catalog import check_files
from tests.support.manual import FENCED, PAGES, ROOT, examples

EXAMPLES = list(examples())


def settings_within(kind):
    if isinstance(kind, type) and issubclass(kind, BaseModel):
        yield kind
        inner = [field.annotation for field in kind.model_fields.values()]
    else:
        inner = typing.get_args(kind)
    for one in inner:
        yield from settings_within(one)


def mistakes(model, tree):
    """Besides the keys that a part of a file leaves out."""
    try:
        model.model_validate(tree)
    except ValidationError as error:
        return [f"{item['loc']}: {item['msg']}" for item in error.errors() if item["type"] != "missing"]
    return []


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """With the manual's profiles, since one may extend another."""
    folder = tmp_path_factory.mktemp("manual")
    (folder / "profiles").mkdir()
    for example in EXAMPLES:
        if (example.file or "").startswith("profiles/"):
            (folder / example.file).write_text(example.text)
    return Home.find(str(folder))


def test_the_manual_has_examples_of_both_files():
    assert {"cluster.yaml", "profiles/my-qwen.yaml"} <= {example.file for example in EXAMPLES}


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda example: example.place)
def test_an_example_loads(home, tmp_path, example):
    tree = document.parse(example.text, example.place)
    folder, _, name = (example.file or "").rpartition("/")
    if folder == "profiles" or "extends" in tree:
        file = tmp_path / (name or "example.yaml")
        file.write_text(example.text)
        assert [result["error"] for result in check_files(home, [str(file)])] == [None]
    elif folder or name in ("", "cluster.yaml"):
        tree = merge(document.mapping(tree.where), tree)
        kinds = [name.removesuffix(".yaml")] if name and not folder else MODELS
        models = {model for kind in kinds for model in settings_within(model_of(kind))}
        assert min((mistakes(model, tree) for model in models), key=len) == []


def anchors(page):
    """As GitHub makes them."""
    found = []
    for heading in re.findall(r"(?m)^#+ (.*)", FENCED.sub("", page.read_text())):
        anchor = re.sub(r"\]\([^)]*\)|[^\w -]", "", heading.lower()).replace(" ", "-")
        repeats = sum(bool(re.fullmatch(rf"{anchor}(-\d+)?", earlier)) for earlier in found)
        found.append(f"{anchor}-{repeats}" if anchor in found else anchor)
    return found


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_relative_link_leads_somewhere(page):
    prose = re.sub(r"`[^`\n]*`", "", FENCED.sub("", page.read_text()))
    broken = []
    for link in re.findall(r'(?:\]\(|(?:src|href)=")(?![a-z]+:)([^)"\s]+)', prose):
        path, _, anchor = unquote(link).partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and target.suffix == ".md" and anchor not in anchors(target)):
            broken.append(link)
    assert broken == []


@pytest.mark.parametrize("name", reference.PAGES)
def test_a_reference_is_current(name):
    written = (reference.FOLDER / name).read_text(encoding="utf-8")
    assert written == reference.PAGES[name](), "run `python -m scripts.reference`"
