"""The nodes' plugs as cluster.yaml has them, and what is known of each."""

import asyncio
import hashlib

from sparkctl.cluster.context import Context
from sparkctl.cluster.secrets import read_secret
from sparkctl.config.cluster import LOCAL, Node
from sparkctl.config.power import NodePlug
from sparkctl.errors import ConfigError
from sparkctl.node.power import plugs
from sparkctl.store.power import PowerRecords, Proof
from sparkctl.wire.power import Plug, PlugReading


def plugged(context: Context) -> dict[str, Node]:
    return {node.name: node for node in context.config.current.nodes if node.power}


def plug_of(setting: NodePlug) -> Plug:
    """Read the plug's secret, at the moment that it is needed."""
    secret = read_secret("the plug", setting.secret_file) if setting.secret_file else None
    login = (setting.user or "admin", secret)
    entities = (setting.entity, setting.watts_entity)
    return Plug(setting.kind, setting.url, setting.outlet or 0, *login, *entities, setting.command or ())


async def read_plug(setting: NodePlug | None) -> PlugReading:
    if setting is None:
        return PlugReading(error="it is no longer in cluster.yaml")
    try:
        return await asyncio.to_thread(plugs.read, plug_of(setting))
    except ConfigError as error:
        return PlugReading(error=str(error))


def setting_digest(node: Node) -> str:
    return hashlib.sha256(repr(node.power and node.power.place).encode()).hexdigest()[:16]


def proof_of(context: Context, name: str) -> Proof | None:
    """Return the node's proof, unless its plug's setting has changed since. A replaced machine has none."""
    node, proof = plugged(context).get(name), PowerRecords(context.store).of(name).proof
    return proof if node and proof and proof.setting == setting_digest(node) else None


def cuts_ago(context: Context, name: str) -> tuple[float, ...]:
    return tuple(context.now() - cut for cut in PowerRecords(context.store).of(name).cuts)


def daemons_node(context: Context) -> str | None:
    """Name the Spark that this daemon runs on, even if it reaches that one by SSH."""
    own_boot = context.store.clock.boot
    for node in context.config.current.nodes:
        if node.destination == LOCAL or (own_boot and context.store.get(f"boot:{node.name}") == own_boot):
            return node.name
    return None
