"""`ihtox guard` before a stand-in server: many streams at once, added delay, and memory.

Prints one line of JSON for each. Exits 1 if a stream was lost or mixed with another.
"""

import argparse
import asyncio
import json
import re
import statistics
import subprocess
import sys
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

import aiohttp
from aiohttp import web

COPY = " I am sorry about that."
Asking = Callable[..., Awaitable[tuple[str, float]]]


def words_of(name: int, count: int) -> list[str]:
    """Text that does not repeat, and that no other request gets."""
    return [f" {(name * 1009 + n + 7) ** 5 % 2**24:x}{chr(103 + n % 20)}" for n in range(count)]


async def complete(request: web.Request) -> web.StreamResponse:
    body = await request.json()
    name, count, loops, pause = body["script"]
    words = words_of(name, count) + re.findall(r" \S+", COPY * 200 * loops)
    if len(body["messages"]) > 1:
        words = [f" Bye {name}."]
    response = web.StreamResponse(headers={"content-type": "text/event-stream"})
    with suppress(ConnectionError):
        await response.prepare(request)
        for number, word in enumerate([*words, ""], 1):
            choice = {"index": 0, "delta": {"content": word}, "finish_reason": None}
            chunk = {
                "id": str(name),
                "choices": [choice if word else choice | {"finish_reason": "stop"}],
            }
            if body.get("stream_options"):
                chunk["usage"] = {"prompt_tokens": 9, "completion_tokens": number}
            await response.write(f"data: {json.dumps(chunk)}\n\n".encode())
            await asyncio.sleep(pause)
        await response.write(b"data: [DONE]\n\n")
    return response


async def models(_: web.Request) -> web.Response:
    return web.json_response({"data": [{"id": "stand-in", "owned_by": "vllm"}]})


def asking(session: aiohttp.ClientSession, url: str) -> Asking:
    async def ask(name: int, count: int, loops: bool, pause: float = 0) -> tuple[str, float]:
        """The text, and the milliseconds to its first token."""
        messages = [{"role": "user", "content": "Go on."}]
        text, first, start = "", 0.0, time.perf_counter()
        # Not in the prompt, where the guard would take a number for the copies that are wanted.
        body = {"messages": messages, "stream": True, "script": [name, count, loops, pause]}
        async with session.post(f"{url}/chat/completions", json=body) as response:
            async for line in response.content:
                if line.startswith(b"data: {"):
                    text += json.loads(line[6:])["choices"][0]["delta"].get("content", "")
                    first = first or 1000 * (time.perf_counter() - start)
        return text, first

    return ask


def is_right(text: str, name: int, count: int, loops: bool) -> bool:
    rest = f"({COPY}){{1,4}}( I[ a-z]*)? Bye {name}." if loops else ""
    return bool(re.fullmatch("".join(words_of(name, count)) + rest, text))


def spread(times: list[float]) -> dict[str, float]:
    cuts = statistics.quantiles(times, n=20, method="inclusive")
    return {"median_ms": round(cuts[9], 2), "p95_ms": round(cuts[18], 2)}


async def measure(direct: Asking, guarded: Asking, figure: Any, requests: int) -> int:
    def tell(row: str, **figures: object) -> None:
        print(json.dumps({"row": row, **figures}), flush=True)

    await guarded(0, 5, True)
    pairs = [[(await ask(n, 2, False))[1] for ask in (direct, guarded)] for n in range(300)]
    alone, through = map(list, zip(*pairs, strict=True))
    tell("first token", direct=spread(alone), guarded=spread(through))

    # 50 tokens a second each. Through the proxy, one in four then loops.
    plain = await asyncio.gather(*(direct(n, 200, False, 0.02) for n in range(64)))
    used = await figure("process_cpu_seconds_total")
    got = await asyncio.gather(*(guarded(n, 200, n % 4 == 0, 0.02) for n in range(64)))
    used = await figure("process_cpu_seconds_total") - used
    wrong = sum(not is_right(text, n, 200, n % 4 == 0) for n, (text, _) in enumerate(got))
    times = {"direct": spread([t for _, t in plain]), "guarded": spread([t for _, t in got])}
    tell("64 streams", wrong=wrong, **times, proxy_cpu_s=round(used, 2))

    memory, lost = {}, 0
    for start in range(0, requests, 20):
        names = range(start, start + 20)
        got = await asyncio.gather(*(guarded(n, 8, n == start) for n in names))
        lost += sum(not is_right(got[n - start][0], n, 8, n == start) for n in names)
        if names.stop % 1000 == 0:
            memory[names.stop] = round(await figure("process_resident_memory_bytes") / 2**20, 1)
    tell("memory", wrong=lost, mib_after=memory, open_files=await figure("process_open_fds"))
    return int(bool(wrong or lost))


async def main(requests: int) -> int:
    app = web.Application()
    app.add_routes([web.post("/v1/chat/completions", complete), web.get("/v1/models", models)])
    await (runner := web.AppRunner(app)).setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    upstream = f"http://127.0.0.1:{runner.addresses[0][1]}/v1"
    command = [sys.executable, "-c", "from ihtox_eval.cli import main; main()", "guard"]
    command += ["--upstream", upstream, "--port", "0", "--no-probe"]
    proxy = await asyncio.create_subprocess_exec(*command, stderr=subprocess.PIPE)
    reading = set()
    try:
        assert proxy.stderr
        url = (await proxy.stderr.readline()).decode().split()[-1]
        reading.add(asyncio.create_task(proxy.stderr.read()))  # or its log would fill the pipe
        async with aiohttp.ClientSession() as session:

            async def figure(name: str) -> float:
                async with session.get(url.replace("/v1", "/ihtox/metrics")) as response:
                    return float((await response.text()).split(f"\n{name} ")[1].split()[0])

            return await measure(asking(session, upstream), asking(session, url), figure, requests)
    finally:
        proxy.terminate()
        await proxy.wait()
        await runner.cleanup()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.proxy", description=__doc__)
    parser.add_argument("--requests", type=int, default=10_000, help="for the memory row")
    sys.exit(asyncio.run(main(parser.parse_args().requests)))
