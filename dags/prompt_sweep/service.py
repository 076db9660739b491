"""A mock of a paid language model, on loopback. It prints its port, and serves until it is stopped or idle."""

import json
import time
from http.server import BaseHTTPRequestHandler, HTTPServer

CALLS_PER_MINUTE = 120
CENTS_PER_CALL = 5
IDLE_SECONDS = 900


class Service(HTTPServer):
    timeout = IDLE_SECONDS

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.calls: list[float] = []
        self.bill = {"cents": 0, "refused": 0}
        self.is_open = True

    def handle_timeout(self) -> None:
        self.is_open = False

    def answer(self, path: str, request: dict) -> tuple[int, dict]:
        if path == "/stop":
            self.is_open = False
            return 200, self.bill
        self.calls.append(now := time.monotonic())
        is_overloaded = len(self.calls) % 5 == 3  # like a real service, it sometimes refuses a caller within the limit
        if is_overloaded or sum(now - call < 60 for call in self.calls) > CALLS_PER_MINUTE:
            self.bill["refused"] += 1
            return 429, {"error": "Too many requests."}
        self.bill["cents"] += CENTS_PER_CALL
        accuracy = 0.7 + 0.2 * ("step by step" in request["instruction"]) - 0.3 * (request["temperature"] - 0.3) ** 2
        return 200, {"accuracy": accuracy, "cents": CENTS_PER_CALL}


class Handler(BaseHTTPRequestHandler):
    server: Service

    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        status, answer = self.server.answer(self.path, request)
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(answer).encode())


if __name__ == "__main__":
    with Service() as service:
        print(service.server_port, flush=True)
        while service.is_open:
            service.handle_request()
