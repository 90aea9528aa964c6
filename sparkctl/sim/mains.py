"""Puts a simulated Spark on a plug, and serves that plug's HTTP on loopback."""

import http.server
import threading
import time
from contextlib import suppress

from .network import PLUG_PORT, plug_address
from .plugs import PLUGS, SECRET, Outlet, Request
from .spark import Spark

TICK_SECONDS = 0.1
OFF_WATTS, IDLE_WATTS, LOADED_WATTS = 2.0, 35.0, 60.0


class Mains(http.server.ThreadingHTTPServer):
    def __init__(self, spark: Spark, kind: str, number: int) -> None:
        super().__init__((plug_address(spark.address), PLUG_PORT), _Handler)
        self.spark, self.lock, self._cut_at = spark, threading.Lock(), 0.0
        self.plug = PLUGS[kind](Outlet(time.monotonic, self._switch, self._load), number, SECRET)
        threading.Thread(target=self.serve_forever, args=(TICK_SECONDS,), daemon=True).start()

    def service_actions(self) -> None:
        with self.lock, suppress(FileNotFoundError):  # the folder was deleted under us
            self.plug.outlet.tick()
            if "shutting-down" in self.spark.hardware.read()["faults"]:
                self.spark.power_off(clean=True)

    def _load(self) -> float:
        if "crash" in self.spark.hardware.read()["faults"]:
            return OFF_WATTS
        return LOADED_WATTS if self.spark.running() else IDLE_WATTS

    def _switch(self, on: bool) -> None:
        spark, faults = self.spark, self.spark.hardware.read()["faults"]
        spark.hardware.note("mains", on=on)
        if not on:
            self._cut_at = time.monotonic()
            if "crash" not in faults:
                spark.power_off(clean=False)
            return
        if "stuck-clock" in faults and time.monotonic() - self._cut_at >= faults["stuck-clock"]["drain"]:
            spark.fix("stuck-clock")
        if "no-auto-boot" not in faults:
            with spark.hardware.edit() as state:
                state["booted"] = time.time()
            spark.fix("crash")


class _Handler(http.server.BaseHTTPRequestHandler):
    server: Mains

    def do_GET(self) -> None:
        if "dead-plug" in self.server.spark.hardware.read()["faults"]:
            return
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        with self.server.lock:
            response = self.server.plug.answer(Request(self.command, self.path, dict(self.headers), body))
        with suppress(OSError):  # it may have cut the power of whoever asked
            self.send_response(response.status)
            if response.challenge:
                self.send_header("WWW-Authenticate", response.challenge)
            self.send_header("Content-Length", str(len(response.body)))
            self.end_headers()
            self.wfile.write(response.body)

    do_POST = do_GET

    def log_message(self, format: str, *arguments: object) -> None:
        """Log nothing, since Tasmota's password is in the request's line."""
