"""The way from a daemon to a Spark in memory: delays, outages, and gates that hold a request."""

import asyncio
import contextvars
import random

from sparkctl.node.host import NodeError
from sparkctl.remote.errors import AgentError, LoginRefused, Unreachable
from sparkctl.wire.requests import Hello

LOGIN_FAILS_AFTER = 3.0
KEEPALIVE_FAILS_AFTER = 15.0


class Gate:
    """It holds every request of one kind, or with `replies` the answers to them, until it is released."""

    def __init__(self, kind, replies):
        self.kind, self.replies, self.held = kind, replies, []
        self._open = asyncio.Event()

    def release(self):
        self._open.set()

    async def pass_through(self, request, is_reply):
        if isinstance(request, self.kind) and is_reply == self.replies and not self._open.is_set():
            self.held.append(request)
            await self._open.wait()


class Network:
    def __init__(self, spark, seed):
        self.spark, self.loop = spark, spark.loop
        self.connections, self.gates, self.outages = [], [], set()
        self.logins, self.refuses_logins = 0, False
        self.tap = lambda request, is_reply: None
        """It is told of each request just before the node gets it, and of each reply just before it leaves."""
        self._dice = random.Random(f"{seed} {spark.name}")
        self._is_up = asyncio.Event()
        self._is_up.set()
        self._keepalive = None

    def cut(self, outage):
        if not self.outages:
            self._is_up.clear()
            self._keepalive = self.loop.call_later(KEEPALIVE_FAILS_AFTER, self.reset)
        self.outages.add(outage)

    def mend(self, outage):
        self.outages.discard(outage)
        if not self.outages and self._keepalive:
            self._keepalive.cancel()
            self._is_up.set()

    def reset(self):
        for connection in list(self.connections):
            connection.close()

    async def connect(self):
        await asyncio.sleep(LOGIN_FAILS_AFTER if self.outages else 0.02)
        if self.outages:
            raise Unreachable("cannot connect: No route to host")
        if self.refuses_logins:
            raise LoginRefused("it refused the login")
        self.logins += 1
        self.connections.append(connection := Connection(self))
        return connection

    async def carry(self, request, is_reply):
        await asyncio.sleep(self._dice.uniform(0.001, 0.003))
        for gate in self.gates:
            await gate.pass_through(request, is_reply)
        await self._is_up.wait()
        self.tap(request, is_reply)


class Connection:
    """It stands in for the SSH channel to one agent."""

    def __init__(self, network):
        self.network, self.is_open, self._waiting = network, True, {}
        self._greeting = Hello()

    async def start_agent(self):
        pass

    async def wait_closed(self):
        pass

    def close(self):
        if self.is_open:
            self.is_open = False
            self.network.connections.remove(self)
            for reply in self._waiting:
                if not reply.done():
                    reply.set_exception(Unreachable("the connection was lost"))

    async def ask(self, request):
        if not self.is_open:
            raise Unreachable("the connection was lost")
        if isinstance(request, Hello):
            self._greeting = request
        loop = self.network.loop
        self._waiting[reply := loop.create_future()] = None
        # The node's work is no task of the daemon's, and goes on when the daemon dies.
        loop.create_task(self._deliver(request, reply), context=contextvars.Context())
        try:
            return await reply
        finally:
            del self._waiting[reply]

    async def _deliver(self, request, reply):
        await self.network.carry(request, is_reply=False)
        if not self.is_open:
            return
        try:
            settle, outcome = reply.set_result, await self.network.spark.answer(request, self._greeting)
        except NodeError as error:
            settle, outcome = reply.set_exception, AgentError(str(error))
        except Exception as error:
            # The daemon survives almost anything, so a fault of the fake must reach the test another way.
            self.network.spark.bugs.append(error)
            settle, outcome = reply.set_exception, error
        if self.is_open:
            await self.network.carry(request, is_reply=True)
        if not reply.done():
            settle(outcome)
