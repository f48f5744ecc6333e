"""The stand-in server of `benchmarks.proxy`: it streams prose in vLLM's events, at little cost.

A request's prompt is its script. It prints its address, and serves until it is stopped.
"""

import asyncio
import json
import re
from contextlib import suppress
from functools import cache
from pydoc_data.topics import topics
from string import digits
from typing import Any, NamedTuple

from aiohttp import web

COPY = " I am sorry about that."
_TOKEN = re.compile(r" ?\w{1,7}|\s+|.")
_LETTERS = "ABCDEFGHIJ"
_TOPICS = ("types", "specialnames", "compound", "execmodel")  # Python's manual: prose and code


class Script(NamedTuple):
    name: int
    tokens: int
    pause: float = 0
    """Seconds between events. With none, they come faster than a proxy can read them."""
    loops: bool = False
    waits: bool = False
    """It does not end until /release is asked for."""

    def prompt(self) -> str:
        """Without digits, which the guard would take for the number of copies that are wanted."""
        return json.dumps(self).translate(str.maketrans(digits, _LETTERS))

    @classmethod
    def of(cls, prompt: str) -> "Script":
        return cls(*json.loads(prompt.translate(str.maketrans(_LETTERS, digits))))


@cache
def _corpus() -> list[str]:
    return _TOKEN.findall(re.sub(r" +|[-=+|~*]{4,}", " ", "".join(topics[t] for t in _TOPICS)))


def tokens_of(script: Script) -> list[str]:
    """Each name gets another stretch of the text."""
    start = script.name * 1009 % (len(_corpus()) - script.tokens)
    return _corpus()[start : start + script.tokens]


def event(token: str, finish_reason: str | None = None, count: int | None = None) -> bytes:
    choice = {"index": 0, "delta": {"content": token}, "logprobs": None}
    chunk: dict[str, Any] = {
        "id": "chatcmpl-5c1f0e7a9b3d4e62a8f17c40d2b9e355",
        "object": "chat.completion.chunk",
        "created": 1_800_000_000,
        "model": "stand-in",
        "choices": [choice | {"finish_reason": finish_reason}],
    }
    if count is not None:
        chunk["usage"] = {"prompt_tokens": 9, "total_tokens": 9 + count, "completion_tokens": count}
    return b"data: " + json.dumps(chunk, separators=(",", ":")).encode() + b"\n\n"


async def _serve() -> None:
    released = asyncio.Event()

    async def complete(request: web.Request) -> web.StreamResponse:
        body = await request.json()
        script = Script.of(body["messages"][0]["content"])
        tokens = tokens_of(script) + _TOKEN.findall(COPY * 200 * script.loops)
        if len(body["messages"]) > 1:  # a continuation
            tokens = [f" Bye {script.name}."]
        counts = (body.get("stream_options") or {}).get("continuous_usage_stats")
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        with suppress(ConnectionError):
            await response.prepare(request)
            for count, token in enumerate(tokens, 1):
                await response.write(event(token, None, count if counts else None))
                if script.pause:
                    await asyncio.sleep(script.pause)
            if script.waits:
                await released.wait()
            await response.write(event("", "stop", len(tokens) if counts else None))
            await response.write(b"data: [DONE]\n\n")
        return response

    async def models(_: web.Request) -> web.Response:
        return web.json_response({"data": [{"id": "stand-in", "owned_by": "vllm"}]})

    async def release(_: web.Request) -> web.Response:
        nonlocal released
        released.set()
        released = asyncio.Event()
        return web.Response()

    app = web.Application()
    app.add_routes([web.post("/v1/chat/completions", complete), web.get("/v1/models", models)])
    app.add_routes([web.get("/v1/release", release)])
    await (runner := web.AppRunner(app, shutdown_timeout=1)).setup()
    await web.TCPSite(runner, "127.0.0.1", 0, backlog=2048).start()
    print(f"http://127.0.0.1:{runner.addresses[0][1]}/v1", flush=True)
    await asyncio.Event().wait()


if __name__ == "__main__":
    asyncio.run(_serve())
