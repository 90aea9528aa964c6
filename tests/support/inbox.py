"""A receiver of notifications on loopback, for apprise's `json://` URLs."""

import http.server
import json
import threading

TOKEN = "s3cr3t-t0ken"


class Inbox(http.server.ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"json://127.0.0.1:{self.server_port}/{TOKEN}"
        self.messages, self.status = [], 200
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        message, status = json.loads(self.rfile.read(int(self.headers["Content-Length"]))), self.server.status
        self.server.messages += [message] * (status == 200)
        self.send_response(status)
        self.end_headers()

    def log_message(self, *_):
        pass
