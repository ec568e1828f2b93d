"""Stand in for GitHub, for the real listener of one agent.

    github.py PORT DIR

It offers the jobs DIR/NAME.job in the order of their names. scripts/real-agent describes their format,
and serves the worker. A job that the agent has taken becomes NAME.taken, and its verdict is written to
NAME.result. The steps' logs are printed.
"""

import base64
import contextlib
import json
import runpy
import sys
import threading
import time
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

REAL_AGENT = runpy.run_path(str(Path(__file__).parents[2] / "scripts/real-agent"))
# The listener reads a job's token as a JWT, but does not check its signature.
TOKEN_PARTS = [b'{"typ":"JWT","alg":"HS256"}', b'{"iss":"test"}', b"made-up"]
TOKEN = ".".join(base64.urlsafe_b64encode(part).decode().rstrip("=") for part in TOKEN_PARTS)


class Broker(ThreadingHTTPServer):
    """The part of GitHub that hands out jobs."""

    def __init__(self, port: int, folder: Path) -> None:
        super().__init__(("127.0.0.1", port), Handler)
        self.folder = folder
        self.running: Path | None = None
        self.service = REAL_AGENT["Service"]()

    def offer(self) -> dict[str, Any] | None:
        jobs = sorted(self.folder.glob("*.job"))
        if self.running or not jobs:
            return None
        body = {"runner_request_id": jobs[0].stem, "run_service_url": f"http://127.0.0.1:{self.server_port}"}
        return {"messageId": 1, "messageType": "RunnerJobRequest", "body": json.dumps(body)}

    def take(self, name: str) -> Any:
        self.running = (self.folder / f"{name}.job").rename(self.folder / f"{name}.taken")
        message = REAL_AGENT["job_message"](json.loads(self.running.read_text()), self.service.url)
        message["resources"]["endpoints"][0]["authorization"]["parameters"]["AccessToken"] = TOKEN
        return message

    def record_verdict(self) -> None:
        if not self.service.verdict:
            return
        if self.running:
            self.running.with_suffix(".result").write_text(self.service.verdict["conclusion"].lower())
        self.service.verdict = {}
        self.running = None


class Handler(BaseHTTPRequestHandler):
    server: Broker

    def log_message(self, format: str, *args: Any) -> None:
        pass

    def reply(self, content: Any) -> None:
        data = json.dumps(content).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def do_POST(self) -> None:
        request = json.loads(REAL_AGENT["Handler"].body(self))
        if self.path.startswith("/session"):
            self.server.running = None  # a killed agent sends no verdict
            self.reply({"sessionId": str(uuid.uuid4())})
        else:
            self.reply(self.server.take(request["jobMessageId"]))

    def do_GET(self) -> None:
        time.sleep(0.3)  # the listener asks again at once
        with contextlib.suppress(ConnectionError):  # it hangs up when its status changes
            self.reply(self.server.offer() if "status=Online" in self.path else None)

    def do_DELETE(self) -> None:
        self.reply({})


def main() -> None:
    broker = Broker(int(sys.argv[1]), Path(sys.argv[2]))
    for server in broker, broker.service:
        threading.Thread(target=server.serve_forever, daemon=True).start()
    while True:
        broker.record_verdict()
        time.sleep(0.05)


if __name__ == "__main__":
    main()
