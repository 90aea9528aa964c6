"""Prints the result of `sync`."""

from sparkctl.api.sync import describe_copy
from sparkctl.cli.output.terminal import say
from sparkctl.documents import Document


def show_copies(document: Document) -> None:
    for copy in document["copies"]:
        say(describe_copy(copy))
    names = ", ".join(item["name"] for item in document["items"] if not item["left"])
    left = ", ".join(item["name"] for item in document["items"] if item["left"])
    if not document["items"]:
        say(f"{document['profile']} names no weights, images or builds on the nodes.")
    elif names:
        lead = "" if document["copies"] or left else "Nothing to copy. "
        say(f"{lead}Every node of {document['profile']} has {names}.")
    if left:
        say(f"{left} could not be put right; the warning above says what to do.")
