"""Decides from a launch's own quick look whether `up --sync` has anything to fetch. No weights are read."""

import posixpath
from collections.abc import Mapping

from sparkctl.plan.needs import ggufs_in
from sparkctl.plan.tokenizer import lacks_tokenizer
from sparkctl.weights.items import Item
from sparkctl.wire.artifacts import Artifact


def needs_work(item: Item, found: Mapping[str, Artifact]) -> bool:
    """`found` has what each node said of the item."""
    copies = list(found.values())
    if any(copy.error for copy in copies):
        return True
    if item.kind == "image":
        return False
    if item.kind == "build":  # the ranks may run different programs, so only a closer look can compare them
        return len(copies) > 1
    names = [set(map(posixpath.basename, copy.files)) for copy in copies]
    if item.quantisation and not all(ggufs_in(item.quantisation, own) for own in names):
        return True
    if item.needs_tokenizer and any(map(lacks_tokenizer, names)):
        return True
    return any(own < theirs for own in names for theirs in names)
