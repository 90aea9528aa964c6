"""Sends one message to one receiver, as a program of its own.

So apprise is never in the daemon's memory, a send can be ended at any moment, and nothing that apprise logs,
which may quote the URL, goes anywhere. It imports nothing of sparkctl.
"""

import json
import logging
import re
import sys


def send(url: str, message: dict[str, str] | None) -> str | None:
    """Send a message, and return what went wrong in our own words. Without a message, only check the URL."""
    import apprise

    said: list[str] = []
    listener = logging.Handler(logging.WARNING)
    listener.emit = lambda record: said.append(record.getMessage())  # type: ignore[method-assign]
    logging.getLogger("apprise").addHandler(listener)
    receivers = apprise.Apprise(asset=apprise.AppriseAsset(app_id="sparkctl", app_desc="sparkctl"))
    if not receivers.add([url]):
        return "apprise does not understand this URL"
    if message is None or receivers.notify(
        message["body"], message["title"], apprise.NotifyType(message["level"]), apprise.NotifyFormat.TEXT
    ):
        return None
    if status := re.search(r"\berror=([1-5]\d\d)\b", " ".join(said)):
        return f"it answered with status {status[1]}"
    return (
        "no connection, or no answer"
        if "connection" in " ".join(said).lower()
        else "the receiver did not accept the message"
    )


if __name__ == "__main__":
    print(json.dumps(send(**json.load(sys.stdin))))
