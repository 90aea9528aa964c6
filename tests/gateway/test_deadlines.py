"""The gateway's deadlines at their usual lengths, between real sockets, on a clock that only the test moves."""

import asyncio
import dataclasses
import fcntl
import json
import select
import threading
import time

import pytest

from sparkctl.gateway.handler import RequestHandler
from sparkctl.gateway.holds import Hold, lift_hold, put_hold
from sparkctl.gateway.listener import Listener
from sparkctl.gateway.router import Router
from sparkctl.gateway.state import CLIENT_HEADER
from sparkctl.gateway.table import Offer, Table
from sparkctl.home import Home
from sparkctl.units import MIB
from tests.support.gateway import CHAT, call, chat, connect, finish, free_address, next_event, send
from tests.support.waiting import DEADLINE, wait_until

IDLE = 900
HEAD = f"POST {CHAT} HTTP/1.1\r\nHost: x\r\n".encode()
TOKEN = b'data: {"model":"served"}\n\n'


class StoppedLoop(asyncio.SelectorEventLoop):
    now = 1000.0

    def time(self):
        return self.now


class InProcess:
    def __init__(self, folder, route):
        self.table = Table(free_address(), hold=120, idle=IDLE, primary="llm", routes=(route,))
        self.url, self._loop = f"http://{self.table.listen}", StoppedLoop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self._run(self._start(Home.find(str(folder))))

    def _run(self, work):
        return asyncio.run_coroutine_threadsafe(work, self._loop).result(DEADLINE)

    async def _start(self, home):
        self.router = Router(home, self.table)
        self.handler = RequestHandler(self.router)
        self.listener = Listener(self.handler.answer)
        await self.listener.listen(self.table.listen)

    def skip(self, seconds):
        async def second_by_second():
            for _ in range(seconds):
                for _ in range(5):  # lets the loop read what has been sent, and run what is due
                    await asyncio.sleep(0)
                self._loop.now += 1

        self._run(second_by_second())

    def connect(self, data):
        before = len(self.listener.connections)
        connection = connect(self.url, data)
        wait_until(lambda: len(self.listener.connections) > before, "the connection")
        return connection

    def close(self):
        async def stop():
            self.listener.stop_listening()
            while self.listener.connections or self.router.upstreams[self.table.routes[0].target].requests:
                self._loop.now += 1
                await asyncio.sleep(0)
            await self.router.close()

        self._run(stop())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()


@pytest.fixture
def server(servers):
    return servers()


@pytest.fixture
def gateway(server, tmp_path):
    gateway = InProcess(tmp_path, server.route())
    assert chat(gateway.url, "llm").status == 200
    wait_until(lambda: not gateway.listener.connections, "that client to have left")
    server.requests.clear()
    server.asked.clear()
    yield gateway
    gateway.close()


def test_a_model_that_a_server_has_just_gained_is_served_and_listed_with_no_delay(gateway, server):
    assert chat(gateway.url, "pulled:1").status == 404

    server.others.append("pulled:1")
    assert chat(gateway.url, "pulled:1").status == 200 and server.requests[-1].json["model"] == "pulled:1"
    server.others.append("pulled:2")
    assert "pulled:2" in [card["id"] for card in call(gateway.url, "/v1/models").json["data"]]


def test_a_silent_stream_gets_comments_between_events_and_only_silence_ends_it(gateway, server):
    connection = send(gateway.url, CHAT, {"stream": True})
    response = connection.getresponse()
    for _ in range(2):
        server.script.put(TOKEN[:9])
        gateway.skip(IDLE * 2 // 3)
        assert next_event(response, comments=True) == b": keep-alive\n"
        server.script.put(TOKEN[9:])
        assert next_event(response) == b'data: {"model":"llm"}\n'

    gateway.skip(IDLE + 2)

    assert json.loads(next_event(response).removeprefix(b"data:"))["error"]["code"] == "upstream_silent"
    assert next_event(response) == b"" and server.left.wait(DEADLINE)


def test_a_silent_stream_of_messages_gets_pings(gateway):
    connection = send(gateway.url, "/v1/messages", {"stream": True})
    response = connection.getresponse()
    gateway.skip(31)
    assert next_event(response, comments=True) == b'event: ping\ndata: {"type": "ping"}\n'


def test_an_answer_that_is_not_streamed_must_come_within_the_same_time(gateway, server):
    connection = send(gateway.url, CHAT, {"wait": True})
    wait_until(lambda: server.requests, "the request")
    gateway.skip(IDLE + 2)
    assert finish(connection).status == 504 and server.left.wait(DEADLINE)


def test_a_stream_ends_at_a_server_that_does_not_even_read_the_request(gateway, server):
    server.reads.clear()
    connection = send(gateway.url, CHAT, {"stream": True, "image": "x" * 16 * MIB})
    assert server.asked.wait(DEADLINE)
    gateway.skip(IDLE + 2)
    reply = finish(connection)
    assert (reply.status, reply.message) == (504, "llm sent nothing for 15m")


@pytest.mark.parametrize("sent", [b"", HEAD, HEAD + b'Content-Length: 99\r\n\r\n{"prompt": '], ids=range(3))
def test_a_request_that_stops_coming_gets_408(gateway, sent):
    with gateway.connect(sent) as connection:
        gateway.skip(9)
        assert not select.select([connection], [], [], 0)[0]
        gateway.skip(4)
        assert connection.recv(12) == b"HTTP/1.1 408"


def test_a_body_that_trickles_gets_408(gateway):
    with gateway.connect(HEAD + b"Content-Length: 99\r\n\r\n") as connection:
        for _ in range(4):
            connection.sendall(b" ")
            gateway.skip(3)
        assert connection.recv(12) == b"HTTP/1.1 408"


def test_a_kept_connection_may_rest_for_75_s_but_not_in_the_middle_of_a_head(gateway):
    resting, slow = (send(gateway.url, "/health") for _ in range(2))
    assert resting.getresponse().read() == slow.getresponse().read()
    slow.sock.sendall(HEAD)
    gateway.skip(70)
    assert slow.sock.recv(12) == b"HTTP/1.1 408"

    resting.request("GET", "/health")
    assert resting.getresponse().read()
    gateway.skip(78)
    assert resting.sock.recv(1) == b""


def test_a_client_that_does_not_read_is_cut_off_and_so_is_its_request(gateway, server):
    connection = send(gateway.url, CHAT, {"stream": True})
    response = connection.getresponse()
    server.script.put(b": %s\n\n" % (b"x" * 16 * MIB))
    assert response.read(1) == b":"

    gateway.skip(50)
    assert gateway.listener.connections
    wait_until(lambda: gateway.skip(15) or not gateway.listener.connections, "the cut")
    assert server.left.wait(DEADLINE)


def test_a_paused_client_starts_nothing_on_demand_until_it_is_resumed(gateway, tmp_path):
    (home := Home.find(str(tmp_path))).make_state()
    gateway.router.table = dataclasses.replace(gateway.table, offers=(Offer("speech", "whisper"),))
    put_hold(home, "pause", Hold(time.time() + 3600, "jobs"))
    with home.lock.open("w") as daemon:
        fcntl.flock(daemon, fcntl.LOCK_EX)
        connection = send(gateway.url, CHAT, {"model": "whisper"}, headers={CLIENT_HEADER: "jobs"})
        wait_until(lambda: gateway.handler.clients.named("jobs")["held"], "the request to be held")
        assert not gateway.router.asked_for

        lift_hold(home, "pause")
        gateway.skip(2)
        wait_until(lambda: gateway.router.asked_for, "the start to be asked for")
        connection.close()
