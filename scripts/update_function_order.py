#!/usr/bin/env python3
"""Renews function-order.ld: the functions that the daemon runs to start and to answer. Needs Linux and valgrind."""

import json
import os
import re
import subprocess
import tempfile
import threading
import time
import urllib.request
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from local_server import HTTP, serving

ROOT = Path(__file__).resolve().parent.parent
TARGET = Path(ROOT, "target", "profiled").resolve()
BINARY = TARGET / "release" / "standin"
TURNS = [
    {"role": "user", "content": 'What is in "main.rs"?\n' * 100},
    {"role": "assistant", "content": "A parser."},
    {"role": "user", "content": "Add a test."},
]
REQUESTS = {
    "chat/completions": {"messages": TURNS},
    "messages": {"messages": TURNS, "max_tokens": 1000},
    "responses": {"input": TURNS},
}


class Provider(BaseHTTPRequestHandler):
    """Gives every chat request the same answer."""

    protocol_version = "HTTP/1.1"

    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        message = {"role": "assistant", "content": "Here it is.\n"}
        usage = {"prompt_tokens": 700, "completion_tokens": 4}
        if request.get("stream"):
            choices = [{"delta": message}, {"delta": {}, "finish_reason": "stop"}]
            chunks = [{"id": "a", "choices": [choice]} for choice in choices] + [{"choices": [], "usage": usage}]
            body = "".join(f"data: {data}\n\n" for data in [*map(json.dumps, chunks), "[DONE]"])
        else:
            body = json.dumps({"id": "a", "choices": [{"message": message, "finish_reason": "stop"}], "usage": usage})
        self.send_response(200)
        self.send_header("content-type", "text/event-stream" if request.get("stream") else "application/json")
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body.encode())

    def log_request(self, *_: object) -> None:
        pass


def ask(port: int) -> None:
    """Sends a request of each protocol, streamed and not."""
    headers = {"content-type": "application/json", "authorization": "Bearer unused"}
    for path, fields in REQUESTS.items():
        for stream in (False, True):
            body = json.dumps({"model": "default", "stream": stream, **fields}).encode()
            with HTTP.open(urllib.request.Request(f"http://127.0.0.1:{port}/v1/{path}", body, headers)) as response:
                response.read()


def profile(provider_port: int) -> str:
    """Callgrind's record of the daemon's run."""
    with tempfile.TemporaryDirectory() as folder:
        config = Path(folder, "config.toml")
        config.write_text(f"""
            data_dir = "data"
            providers.local = {{ base_url = "http://127.0.0.1:{provider_port}/v1", api_key_env = "LOCAL_KEY" }}
            models.first = {{ provider = "local", price = {{ input = 1.0, output = 2.0 }} }}
            models.spare = {{ provider = "local" }}
            routes.default.models = ["first", "spare"]
        """)
        Path(folder, ".env").write_text("LOCAL_KEY=not-a-secret\n")
        record = Path(folder, "callgrind.out")
        callgrind = ["valgrind", "--tool=callgrind", "--demangle=no", "--compress-strings=no"]
        serve = [str(BINARY), "serve", "--config", str(config), "--listen", "127.0.0.1:PORT"]
        with serving([*callgrind, f"--callgrind-out-file={record}", *serve]) as (daemon, port):
            ask(port)
            time.sleep(3)  # The ledger is written in the background.
            daemon.terminate()
            daemon.wait()
        return record.read_text()


def own_functions(record: str) -> set[str]:
    """The symbols that ran, without those of shared libraries, and without bare addresses."""
    symbols = set()
    program = ""
    for field, value in re.findall(r"^(ob|fn)=([^'\n]+)", record, re.MULTILINE):
        if field == "ob":
            program = value
        elif program == str(BINARY) and re.fullmatch(r"[A-Za-z_][\w.$]*", value):
            symbols.add(value)
    return symbols


def section_pattern(symbol: str) -> str:
    """Leaves out the hashes, which differ from build to build."""
    symbol = re.sub(r"17h[0-9a-f]{16}E.*", "17h*", symbol)
    return ".text." + re.sub(r"Cs[0-9A-Za-z]{8,11}_", "Cs*_", symbol)


def main() -> None:
    # RUSTFLAGS also turns the old list off, which valgrind needs: it names only the functions in `.text`.
    with_symbols = os.environ | {"RUSTFLAGS": "-C strip=none", "CARGO_TARGET_DIR": str(TARGET)}
    subprocess.run(["cargo", "build", "--release"], cwd=ROOT, env=with_symbols, check=True)
    with ThreadingHTTPServer(("127.0.0.1", 0), Provider) as provider:
        threading.Thread(target=provider.serve_forever, daemon=True).start()
        record = profile(provider.server_port)
    patterns = sorted({section_pattern(symbol) for symbol in own_functions(record)})
    lines = [
        "/* Written by scripts/update_function_order.py. build.rs says what it is for. */",
        "SECTIONS { .text.serving : {",
        *(f"*({pattern})" for pattern in patterns),
        "*(.text.unlikely.* .text.startup*)",  # Most of what the compiler calls unlikely runs at every start.
        "} } INSERT AFTER .text;",
    ]
    Path(ROOT, "scripts", "function-order.ld").write_text("\n".join(lines) + "\n")
    print(f"{len(patterns)} functions")


if __name__ == "__main__":
    main()
