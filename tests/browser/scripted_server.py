"""A stand-in on loopback whose answers a test writes, piece by piece. The page's files come from the real server."""

import json
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from queue import Queue
from threading import Thread

MODELS = ["first-model", "an-organization/a-second-model-with-a-very-long-name-Instruct-GGUF:Q4_K_M"]
LISTED = [{"id": "an-embedder", "kind": "embedding"}, *({"id": name, "kind": "generation"} for name in MODELS)]
WAIT_SECONDS = 60


class Exchange:
    """A request, and the means to answer it."""

    def __init__(self, request: dict) -> None:
        self.request = request
        self.output: Queue[bytes | None] = Queue()
        self.has_head = False

    def write(self, data: bytes, status: int = 200) -> None:
        if not self.has_head:
            self.output.put(f"HTTP/1.0 {status} Scripted\r\n\r\n".encode())
            self.has_head = True
        self.output.put(data)

    def event(self, **fields: object) -> bytes:
        return f"data: {json.dumps({'model': self.request['model'], **fields}, ensure_ascii=False)}\n\n".encode()

    def say(self, text: str, field: str = "content") -> None:
        self.write(self.event(choices=[{"delta": {field: text}, "finish_reason": None}]))

    def finish(self, text: str = "", reason: str = "stop") -> None:
        self.write(self.event(choices=[{"delta": {"content": text}, "finish_reason": reason}]))
        self.write(self.event(choices=[], usage={"prompt_tokens": 12, "completion_tokens": 101}) + b"data: [DONE]\n\n")
        self.close()

    def close(self) -> None:
        self.output.put(None)

    def contents(self) -> list:
        return [message["content"] for message in self.request["messages"]]


class Handler(BaseHTTPRequestHandler):
    server: "ScriptedServer"
    disable_nagle_algorithm = True

    def do_GET(self) -> None:
        if self.path == "/v1/models":
            status, headers, body = 200, [], json.dumps({"data": LISTED}).encode()
        else:
            connection = HTTPConnection(self.server.real_address)
            connection.request("GET", self.path)
            response = connection.getresponse()
            status, headers, body = response.status, response.getheaders(), response.read()
        self.send_response_only(status)
        for name, value in headers:
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def do_POST(self) -> None:
        exchange = Exchange(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        self.server.exchanges.put(exchange)
        for data in iter(exchange.output.get, None):
            self.wfile.write(data)


class ScriptedServer(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self, real_address: str) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.real_address = real_address
        self.url = f"http://127.0.0.1:{self.server_port}/"
        self.exchanges: Queue[Exchange] = Queue()
        Thread(target=self.serve_forever, daemon=True).start()

    def next(self) -> Exchange:
        return self.exchanges.get(timeout=WAIT_SECONDS)
