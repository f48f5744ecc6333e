"""A model server that streams as llama.cpp, vLLM or a plain one does, and a proxy before it."""

import asyncio
import contextlib
import json
import re
import select
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from other_apis import APIS, PROMPT_TOKENS, blocks_of

COPY = "I am sorry about that. "
LOOP = "Well. " + COPY * 200
MENDED = "Well. I am sorry about that. Here it is."
HEALTHY = " ".join(f"Point {n} is {n**3:x}{chr(97 + n % 26) * (n % 5)}é." for n in range(40))
DIE, STALL = "die", "stall"
PATIENCE = 20  # seconds; only a failing test waits so long


@dataclass
class Finish:
    """As a script's last step: its finish reason."""

    reason: str | None


def prefill_of(body):
    if "prompt" in body:
        return str(body["prompt"]).partition("|")[2]
    return body["messages"][-1]["content"] if body["messages"][-1]["role"] == "assistant" else ""


def said(text, key="content"):
    """Deltas of one token each. A token is four characters."""
    return [{key: text[at : at + 4]} for at in range(0, len(text), 4)]


def called(arguments, index=0, name="search"):
    first = {"id": f"call{index}", "type": "function", "function": {"name": name}}
    rest = [{"function": piece} for piece in said(arguments, "arguments")]
    return [{"tool_calls": [{"index": index, **piece}]} for piece in (first, *rest)]


def looping(body):
    """It loops for as long as it is read, unless it continues a reply."""
    return said(" Here it is.") if prefill_of(body) else [*said(LOOP), STALL]


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        self.server.seen.append((self.path, self.headers))
        if self.path == "/v1/models":
            model = {"id": "tiny", "owned_by": self.server.kind, "meta": {"n_ctx": 4096}}
            return self.answer(200, {"data": [model]})
        if self.path == "/moved":
            return self.answer(307, {}, Location="/elsewhere")
        return self.answer(404, {"no": self.path})

    def do_POST(self):
        server, raw = self.server, self.rfile.read(int(self.headers["Content-Length"]))
        server.seen.append((self.path, self.headers))
        server.raw = raw
        api = APIS.get(self.path)
        if not (api or self.path.endswith("/completions")) or not raw.startswith(b"{"):
            return self.answer(418, {"got": raw.decode()})
        body = json.loads(raw)
        is_probe = "quick brown fox" in raw.decode()
        (server.probes if is_probe else server.bodies).append(body)
        if server.refuses & body.keys():
            return self.answer(400, {"error": {"message": "unknown field"}})
        if api:  # a script needs only these
            is_streamed, budget, last = api.read(body)
            body = body | {"stream": is_streamed, "max_tokens": budget, "messages": [last]}
        script = said(" lazy dog") if is_probe else server.write(body)
        if isinstance(script, tuple):
            return self.answer(*script)
        if prefill_of(body) and server.way == "ignores":
            script = said("Sure! Let me start again.")
        try:
            if api:
                return self.in_other_api(api, body, script)
            (self.stream if body.get("stream") else self.whole)(body, script)
        except OSError:
            server.cancelled.set()
        return None

    def answer(self, status, document, **headers):
        content = json.dumps(document).encode()
        self.start(status, "application/json", **headers, **{"Content-Length": len(content)})
        self.wfile.write(content)

    def start(self, status, kind, **headers):
        self.send_response(status)
        usual = {"Content-Type": kind, "X-Request-Id": "r1", "Set-Cookie": "user=ann"}
        for header in (usual | headers | {"Connection": "close"}).items():
            self.send_header(*header)
        self.end_headers()

    def ending(self, body, script):
        deltas = [step for step in script if isinstance(step, dict)]
        if len(deltas) > (budget := body.get("max_tokens") or len(deltas)):
            return budget, "length"
        if script and isinstance(script[-1], Finish):
            return len(deltas), script[-1].reason
        return len(deltas), "tool_calls" if deltas and "tool_calls" in deltas[-1] else "stop"

    def whole(self, body, script):
        count, why = self.ending(body, script)
        if not all(isinstance(step, dict) for step in script[: count + 1]):
            return self.answer(500, {"error": {"message": "it failed"}})
        text = "".join(step.get("content", "") for step in script[:count])
        words = {"message": {"role": "assistant", "content": text}}
        for kind, call, pieces in blocks_of(script[:count]):
            if kind == "call":
                function = {"name": call[1], "arguments": "".join(pieces)}
                made = {"id": call[0], "type": "function", "function": function}
                words["message"].setdefault("tool_calls", []).append(made)
        words = words if "messages" in body else {"text": text}
        choices = [{"index": 0, **words, "finish_reason": why}]
        return self.answer(200, head(body, "") | {"choices": choices, "usage": usage(count)})

    def stream(self, body, script):
        self.start(200, "text/event-stream", **{"Transfer-Encoding": "chunked"})
        options, kind = body.get("stream_options", {}), self.server.kind
        (last, why), count = self.ending(body, script), 0

        def send(delta, why=None):
            words = {"delta": delta} if "messages" in body else {"text": delta.get("content", "")}
            chunk = head(body) | {"choices": [{"index": 0, **words, "finish_reason": why}]}
            if kind == "vllm" and options.get("continuous_usage_stats"):
                chunk["usage"] = usage(count)
            if kind == "llamacpp" and (why or body.get("timings_per_token")):
                chunk["timings"] = {"cache_n": 4, "prompt_n": 7, "predicted_n": count}
            self.event(chunk)

        send({"role": "assistant"})
        for delta in said(prefill_of(body)) * (self.server.way == "echoes"):
            send(delta)
        for step in script:
            if step == STALL:  # until whoever reads it hangs up
                if select.select([self.connection], [], [], PATIENCE)[0]:
                    self.server.cancelled.set()
                return
            if step == DIE:
                return
            if callable(step):
                step()
            elif isinstance(step, bytes):
                self.event(step)
            elif count == last:
                break
            else:
                count += 1
                send(step)
        send({}, why)
        if options.get("include_usage"):
            self.event(head(body) | {"choices": [], "usage": usage(count)})
        self.event(b"[DONE]")
        self.wfile.write(b"0\r\n\r\n")

    def in_other_api(self, api, body, script):
        """It takes only deltas, raw data, DIE and STALL, of which the last three end the script."""
        count, why = self.ending(body, script)
        deltas = [step for step in script if isinstance(step, dict)]
        echo = said(prefill_of(body)) * (self.server.way == "echoes")
        reply = body, blocks_of(echo + deltas[:count]), why, count
        if not body["stream"]:
            return self.answer(200, api.whole(*reply))
        self.start(200, api.content_type)
        last = script[-1] if script and count == len(deltas) else None
        is_broken = last in (DIE, STALL) or isinstance(last, bytes)
        events = list(map(api.encode, api.events(*reply)))
        while is_broken and not re.search(rb'"done": false|block_delta|\.delta', events[-1]):
            events.pop()
        self.wfile.write(b"".join(events) + (last if isinstance(last, bytes) else b""))
        if last == STALL and select.select([self.connection], [], [], PATIENCE)[0]:
            self.server.cancelled.set()
        return None

    def event(self, data):
        if isinstance(data, dict):
            data = json.dumps(data, separators=(",", ":")).encode()
        self.wfile.write(b"%x\r\ndata: %s\n\n\r\n" % (len(data) + 8, data))

    def log_message(self, *_):
        pass


def head(body, suffix=".chunk"):
    kind = "chat.completion" + suffix if "messages" in body else "text_completion"
    name, model = f"id{len(prefill_of(body))}", body.get("model", "tiny")
    return {"id": name, "object": kind, "created": 1, "model": model}


def usage(count):
    total = PROMPT_TOKENS + count
    return {"prompt_tokens": PROMPT_TOKENS, "completion_tokens": count, "total_tokens": total}


class _Server(ThreadingHTTPServer):
    request_queue_size = 128


@contextlib.contextmanager
def streaming(write=looping, kind="vllm", way="continues", refuses=()):
    """`write(body)` gives (status, document), or steps: deltas, raw data, functions, DIE, STALL."""
    with _Server(("127.0.0.1", 0), Handler) as server:
        server.write, server.kind, server.way, server.refuses = write, kind, way, set(refuses)
        server.bodies, server.probes, server.seen = [], [], []
        server.cancelled = threading.Event()
        server.url = f"http://127.0.0.1:{server.server_port}/v1"
        threading.Thread(target=server.serve_forever, args=(0.005,)).start()
        try:
            yield server
        finally:
            server.shutdown()


@contextlib.contextmanager
def proxying(upstream, *settings, file=None, **options):
    """The address of a proxy in this process."""
    from aiohttp import web

    from ihtox_eval.proxy.app import Proxy
    from ihtox_eval.proxy.options import Options, variant_of
    from ihtox_eval.proxy.serving import listen

    runner = web.AppRunner(Proxy(Options(upstream, variant_of(file, settings), **options)).app)
    listener, is_over = listen("127.0.0.1", 0), threading.Event()

    async def serve():
        await runner.setup()
        await web.SockSite(runner, listener).start()
        await asyncio.to_thread(is_over.wait)
        await runner.cleanup()

    threading.Thread(target=asyncio.run, args=(serve(),)).start()
    try:
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"
    finally:
        is_over.set()  # it closes the socket, a moment later
