"""Brings a finished item's files to the controller."""

import asyncio
import base64
import os
import posixpath
from collections.abc import AsyncIterator
from typing import BinaryIO

from sparkctl.control.steps.job.destination import NewFile
from sparkctl.errors import SparkctlError
from sparkctl.plan.job import Outputs
from sparkctl.remote.errors import AgentError, Unreachable
from sparkctl.remote.node import NodeClient
from sparkctl.tasks import poll
from sparkctl.wire.outputs import FindOutputs, OutputFile, ReadOutput
from sparkctl.wire.request import Reply, Request

PIECE_DEADLINE = 60.0
# A dropped connection must not cost a finished render.
RECONNECT_FOR = 60.0


class NotFetched(SparkctlError):
    """The node answers, but a file cannot be read there or written here."""


async def fetch(
    client: NodeClient, rank: str, outputs: Outputs, folder: str, mark: str, skip: int
) -> AsyncIterator[str]:
    """Yield the name that each file has got. The first `skip` came before the daemon was restarted."""
    try:
        for file in (await _ask(client, FindOutputs(rank, outputs.pattern))).found[skip:]:
            new = NewFile(folder, posixpath.relpath(file.path, outputs.folder), mark)
            with new.opened() as opened:
                await _copy(client, file, opened)
                name = new.keep()
            yield name
    except AgentError as error:
        raise NotFetched(str(error)) from error
    except OSError as error:
        raise NotFetched(f"cannot write to {folder}: {error.strerror}") from error


async def _copy(client: NodeClient, file: OutputFile, target: BinaryIO) -> None:
    while (offset := target.tell()) < file.size:
        if not (piece := base64.b64decode(await _ask(client, ReadOutput(file.path, offset)))):
            raise NotFetched(f"{file.path} became shorter while it was read")
        await asyncio.to_thread(target.write, piece)
    target.flush()
    await asyncio.to_thread(os.fsync, target.fileno())


async def _ask(client: NodeClient, request: Request[Reply]) -> Reply:
    async for _ in poll(RECONNECT_FOR):
        try:
            return await client.ask(request, PIECE_DEADLINE)
        except Unreachable as error:
            last = error
    raise last
