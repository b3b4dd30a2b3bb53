"""A strict provider of both protocols, and standin in front of it."""

import json
import os
import re
import select
import subprocess
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

BINARY = os.path.abspath(os.environ.get("STANDIN_BINARY", "target/debug/standin"))
CITIES = [["Seoul", "Lima"], ["Oslo"]]
CLOSING = "Seoul is the warmest of the three, by a wide margin. 끝."


def history(body, speaks_anthropic):
    """The tool results so far. Raises unless each call has its result straight after it."""
    results, waiting = [], []
    for message in body["messages"]:
        blocks = message["content"] if isinstance(message["content"], list) else []
        if speaks_anthropic:
            answers = [(b["tool_use_id"], b["content"]) for b in blocks if b["type"] == "tool_result"]
            calls = [b["id"] for b in blocks if b["type"] == "tool_use"]
            assert all(re.fullmatch(r"[\w-]+", call) for call in calls), "tool_use.id: bad characters"
            assert all(b["signature"] == "signed" for b in blocks if b["type"] == "thinking"), "forged thought"
        else:
            answers = [(message["tool_call_id"], message["content"])] if message["role"] == "tool" else []
            calls = [call["id"] for call in message.get("tool_calls") or []]
        assert answers or not waiting, "a call has no result"
        for call, content in answers:
            waiting.remove(call)
            results.append(json.dumps(content))
        waiting += calls
    return results


def pieces(text):
    return re.findall(r".{1,6}", text, re.DOTALL)


def openai_events(text, inputs):
    def chunk(delta, finish=None):
        choice = {"index": 0, "delta": delta, "finish_reason": finish}
        return {"id": "c1", "object": "chat.completion.chunk", "created": 1, "model": "m", "choices": [choice]}

    yield chunk({"role": "assistant", "reasoning_content": "Let me see."})
    yield from (chunk({"content": piece}) for piece in pieces(text))
    for index, arguments in enumerate(inputs):
        call = {"index": index, "id": f"fn.{arguments['city']}:0", "type": "function", "function": {"name": "weather"}}
        yield chunk({"tool_calls": [call]})
        for piece in pieces(json.dumps(arguments)):
            yield chunk({"tool_calls": [{"index": index, "function": {"arguments": piece}}]})
    yield chunk({}, "tool_calls" if inputs else "stop")
    yield {**chunk({}), "choices": [], "usage": {"prompt_tokens": 70, "completion_tokens": 20, "total_tokens": 90}}


def anthropic_events(text, inputs):
    usage = {"input_tokens": 70, "output_tokens": 1}
    message = {"id": "m1", "type": "message", "role": "assistant", "model": "m", "content": [], "usage": usage}
    yield {"type": "message_start", "message": message}
    thought = [{"type": "thinking_delta", "thinking": "Hm."}, {"type": "signature_delta", "signature": "signed"}]
    blocks = [
        ({"type": "thinking", "thinking": "", "signature": ""}, thought),
        ({"type": "text", "text": ""}, [{"type": "text_delta", "text": piece} for piece in pieces(text)]),
    ]
    for arguments in inputs:
        deltas = [{"type": "input_json_delta", "partial_json": piece} for piece in pieces(json.dumps(arguments))]
        blocks.append(
            ({"type": "tool_use", "id": f"toolu_{arguments['city']}", "name": "weather", "input": {}}, deltas)
        )
    for index, (block, deltas) in enumerate(blocks):
        yield {"type": "content_block_start", "index": index, "content_block": block}
        yield from ({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas)
        yield {"type": "content_block_stop", "index": index}
    stop = {"stop_reason": "tool_use" if inputs else "end_turn", "stop_sequence": None}
    yield {"type": "message_delta", "delta": stop, "usage": {"output_tokens": 20}}
    yield {"type": "message_stop"}


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def reply(self, status, text):
        self.send_response(status)
        self.send_header("retry-after", "0" if status != 429 else "30")
        self.end_headers()
        self.wfile.write(text.encode())

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        speaks_anthropic, fault = self.path.endswith("/messages"), self.server.faults.get(body["model"])
        self.server.asked.append(body["model"])
        try:
            results = history(body, speaks_anthropic)
        except (AssertionError, KeyError, ValueError) as objection:
            self.server.objections.append(repr(objection))
            fault = 400
        if fault == "silence":
            self.server.is_waiting.set()
            select.select([self.connection], [], [], 60)
            return self.server.was_left.set()
        if isinstance(fault, int):
            return self.reply(fault, json.dumps({"error": {"type": "error", "message": "Not now."}}))
        turn = {0: 0, 2: 1, 3: 2}[len(results)] if "tools" in body else 2
        inputs = [{"city": city} for city in CITIES[turn]] if turn < 2 else []
        events = list(
            (anthropic_events if speaks_anthropic else openai_events)(CLOSING if turn == 2 else "On it.", inputs)
        )
        if fault == "cut":
            events = events[:-5]
        names = [f"event: {event['type']}\n" if speaks_anthropic else "" for event in events]
        self.reply(
            200, "".join(f"{name}data: {json.dumps(event)}\n\n" for name, event in zip(names, events, strict=True))
        )


@pytest.fixture
def provider():
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.faults, server.asked, server.objections = {}, [], []
    server.is_waiting, server.was_left = threading.Event(), threading.Event()
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    yield server
    server.shutdown()
    assert not server.objections


@pytest.fixture
def config(provider, tmp_path):
    """One model for each protocol, named after it. No daemon can be listening on port 0."""
    path = tmp_path / "config.toml"
    path.write_text(f"""
        listen = "127.0.0.1:0"
        data_dir = "data"
        retry.max_attempts = 3
        providers.p.base_url = "http://127.0.0.1:{provider.server_port}/v1"
        models.openai = {{ provider = "p", price = {{ input = 1, output = 2 }} }}
        models.anthropic = {{ provider = "p", protocol = "anthropic", price = {{ input = 1, output = 2 }} }}
    """)
    return path


@contextmanager
def daemon(config):
    """Gives the address of a running standin."""
    with subprocess.Popen([BINARY, "--config", config], stderr=subprocess.PIPE, text=True) as process:
        try:
            yield re.search(r"http://(\S+)", process.stderr.readline())[1]
        finally:
            with suppress(ProcessLookupError):
                process.terminate()
