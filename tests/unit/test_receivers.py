"""One message to one receiver, through the real apprise."""

import asyncio

from sparkctl.monitoring.notify.receivers import send
from sparkctl.policy.notices import Message
from tests.support.inbox import Inbox


def test_a_refusal_is_reported_by_its_status_and_without_the_url():
    with Inbox() as inbox:
        inbox.status = 503

        assert (
            asyncio.run(send(inbox.url, Message("title", "body", "failure"))) == "it answered with status 503"
        )
