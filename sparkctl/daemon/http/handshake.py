"""The handlers about the daemon itself."""

import asyncio
import os

import sparkctl
from sparkctl.api.daemon import (
    About,
    AgentChoice,
    AgentOffer,
    Delivery,
    Notification,
    Notified,
    Paused,
    Stopping,
)
from sparkctl.config.monitoring import show_receiver
from sparkctl.daemon.assembly import Daemon
from sparkctl.daemon.http.route import Handler
from sparkctl.errors import ConfigError
from sparkctl.event_kinds import EventKind
from sparkctl.monitoring.notify import receivers
from sparkctl.policy.notices import Message
from sparkctl.remote.ssh_agent import is_better_agent
from sparkctl.tasks import together


async def about(daemon: Daemon) -> About:
    # A newer daemon goes on with a sync, so hours of it need not hold up an upgrade, or a `down` after one.
    activity = daemon.context.activity
    return About(sparkctl.__version__, os.getpid(), busy=activity.unfinished != activity.fetching)


async def stop(daemon: Daemon) -> Stopping:
    asyncio.get_running_loop().call_soon(daemon.shut_down)
    resumed = [*daemon.context.activity.changing, *daemon.context.activity.fetching]
    return Stopping(os.getpid(), next((one.stored.kind for one in resumed), None))


async def offer_ssh_agent(daemon: Daemon, offer: AgentOffer) -> AgentChoice:
    """Take a command's SSH agent if the daemon's own has ended with its login, and only then."""
    access = daemon.context.nodes.access
    if taken := await is_better_agent(offer.socket, than=access.agent_socket):
        access.agent_socket = offer.socket
    return AgentChoice(taken)


async def pause(daemon: Daemon, request: Paused) -> Paused:
    context = daemon.context
    context.config.read_or_last_valid()
    if context.store.paused != request.paused:
        context.store.put("paused", request.paused)
        if request.paused:
            context.events.record(EventKind.PAUSED, "automatic recovery is off until `sparkctl resume`")
        else:
            context.events.record(EventKind.RESUMED, "automatic recovery is on again")
        context.changes.announce()
    return request


async def notify(daemon: Daemon, request: Notification) -> Notified:
    if not (urls := daemon.context.config.read().notify):
        file = daemon.context.home.cluster_file
        raise ConfigError(
            f'cannot send a message: {file} names no receiver; add one, such as `notify: ["ntfy://my-topic"]`'
        )
    errors = await together(receivers.send(url, Message("sparkctl", request.text, "info")) for url in urls)
    pairs = zip(urls, errors, strict=True)
    return Notified(tuple(Delivery(show_receiver(url), error is None, error) for url, error in pairs))


HANDLERS: dict[str, Handler] = {
    "about": about,
    "stop": stop,
    "offer_ssh_agent": offer_ssh_agent,
    "pause": pause,
    "notify": notify,
}
