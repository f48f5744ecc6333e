"""`ihtox guard` before a stand-in server, and with --litellm beside LiteLLM's proxy. Needs Linux.

Prints one line of JSON for each row. Exits 1 if a stream was lost, changed or mixed with another.
"""

import argparse
import asyncio
import json
import os
import re
import resource
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import aiohttp

from benchmarks.proxy_server import COPY, Script, event, tokens_of

_KEY = "sk-benchmark"
_OFFLINE = {"LITELLM_LOCAL_MODEL_COST_MAP": "True", "LITELLM_TELEMETRY": "False"}
_WORKLOADS = {
    # A real server sends each token by itself, so the proxy pays a read and a write for each.
    "paced": [Script(name, 250, pause=0.02) for name in range(8)],
    # With many streams open, ours reads a few tokens of each at once.
    "busy": [Script(name, 150, pause=0.02) for name in range(64)],
    # A proxy that has fallen behind reads many events at once.
    "backlog": [Script(name, 2000) for name in range(4)],
}


@dataclass
class Target:
    name: str
    url: str
    pid: int
    session: aiohttp.ClientSession
    headers: dict[str, str] = field(default_factory=dict)
    wrong: int = 0

    async def ask(self, script: Script, on_halfway: Callable[[], object] | None = None) -> float:
        """The milliseconds to the first token."""
        body = {"model": "stand-in", "messages": [{"role": "user", "content": script.prompt()}]}
        wanted, text, first, start = "".join(tokens_of(script)), "", 0.0, time.perf_counter()
        async with self.session.post(
            f"{self.url}/chat/completions", json=body | {"stream": True}, headers=self.headers
        ) as response:
            async for line in response.content:
                if line.startswith(b"data: {"):
                    for choice in json.loads(line[6:]).get("choices", ()):
                        text += choice["delta"].get("content") or ""
                    first = first or 1000 * (time.perf_counter() - start)
                    # Not at the end: the guard may hold the end back while the reply is open.
                    if on_halfway and 2 * len(text) > len(wanted):
                        on_halfway, _ = None, on_halfway()
        closed = '"?' if '["' in wanted else ""  # the guard closes a JSON string that loops
        rest = f"({COPY}){{1,4}}( I[ a-z]*)?{closed} Bye {script.name}." if script.loops else ""
        self.wrong += not (text.startswith(wanted) and re.fullmatch(rest, text[len(wanted) :]))
        return first

    def cpu_seconds(self) -> float:
        """Of all its threads, in the kernel too."""
        return time.clock_gettime(~self.pid << 3 | 2)  # what clock_getcpuclockid returns

    def mib(self) -> float:
        status = Path(f"/proc/{self.pid}/status").read_text()
        return round(int(status.split("VmRSS:")[1].split()[0]) / 1024, 1)


def tell(row: str, **figures: object) -> None:
    print(json.dumps({"row": row, **figures, "load": round(os.getloadavg()[0], 1)}), flush=True)


def spread(times: list[float]) -> dict[str, float]:
    cuts = statistics.quantiles(times, n=20, method="inclusive")
    return {"median_ms": round(cuts[9], 2), "p95_ms": round(cuts[18], 2)}


def json_microseconds() -> float:
    """To parse one event and write it again, with the standard library, in a tight loop."""
    events = [event(token) for token in tokens_of(Script(0, 5000))]
    start = time.process_time()
    for raw in events:
        b"data: " + json.dumps(json.loads(raw[6:]), separators=(",", ":")).encode() + b"\n\n"
    return 1e6 * (time.process_time() - start) / len(events)


async def cpu(proxies: list[Target], _: Target) -> None:
    """Medians of three rounds. `relay` is our proxy with the guard off, which parses nothing."""
    ours = proxies[0]
    relay = Target("relay", ours.url, ours.pid, ours.session, {"X-Ihtox-Guard": "off"})
    for row, scripts in _WORKLOADS.items():
        tokens, units = sum(script.tokens for script in scripts), []
        costs: dict[str, list[float]] = {}
        for proxy in [*proxies, relay] * 3:
            units.append(json_microseconds())
            start = proxy.cpu_seconds()
            await asyncio.gather(*map(proxy.ask, scripts))
            await asyncio.sleep(0.2)  # for what it does after the last byte
            costs.setdefault(proxy.name, []).append(1e6 * (proxy.cpu_seconds() - start) / tokens)
        unit, figures = statistics.median(units), {}
        for name, rounds in costs.items():
            cost = statistics.median(rounds)
            figures[name] = {"us": round(cost, 1), "times_json": round(cost / unit, 1)}
            figures[name]["tokens_per_cpu_s"] = round(1e6 / cost)
        tell(f"cpu, {row}", json_us=round(unit, 1), **figures)
    ours.wrong += relay.wrong


async def delay(proxies: list[Target], server: Target) -> None:
    times: dict[str, list[float]] = {}
    for name in range(200):
        for target in (server, *proxies):
            times.setdefault(target.name, []).append(await target.ask(Script(name, 2, 0.002)))
            await asyncio.sleep(0.01)  # or one's work after its reply would delay the next
    tell("first token", **{name: spread(values) for name, values in times.items()})


async def memory(proxies: list[Target], server: Target) -> None:
    figures = {}
    for proxy in proxies:
        idle, arrived = proxy.mib(), asyncio.Semaphore(0)
        streams = [proxy.ask(Script(n, 100, waits=True), arrived.release) for n in range(500)]
        asking = asyncio.gather(*streams)
        async with asyncio.timeout(600):
            for _ in streams:
                await arrived.acquire()
        while True:  # until it has read all that was sent
            used = proxy.cpu_seconds()
            await asyncio.sleep(1)
            if proxy.cpu_seconds() - used < 0.02:
                break
        figures[proxy.name] = {"idle_mib": idle, "open_mib": proxy.mib()}
        (await server.session.get(f"{server.url}/release")).release()
        await asking
    tell("memory, 500 streams", **figures)


async def health(proxies: list[Target], _: Target) -> None:
    """While 500 streams come faster than the proxy can read them, and 1 in 20 loops."""
    ours, times, statuses = proxies[0], [], set()
    asking = asyncio.gather(*(ours.ask(Script(n, 300, loops=n % 20 == 0)) for n in range(500)))
    begun = time.perf_counter()
    while not asking.done():
        for route in ("health", "metrics"):  # curl, since this process is busy with the streams
            options = "-so", os.devnull, "-w", "%{http_code} %{time_total}"
            url = ours.url.replace("/v1", f"/ihtox/{route}")
            got = await asyncio.to_thread(subprocess.check_output, ["curl", *options, url])
            statuses.add(int(got.split()[0]))
            times.append(1000 * float(got.split()[1]))
        await asyncio.sleep(0.1)
    await asking
    figures = spread(times) | {"worst_ms": round(max(times)), "statuses": sorted(statuses)}
    tell(
        "health under load",
        checks=len(times),
        seconds=round(time.perf_counter() - begun),
        **figures,
    )


async def soak(proxies: list[Target], _: Target) -> None:
    ours, mib = proxies[0], {}
    for start in range(0, 5000, 20):
        names = range(start, start + 20)
        await asyncio.gather(*(ours.ask(Script(n, 8, loops=n == start)) for n in names))
        if names.stop % 1000 == 0:
            mib[names.stop] = ours.mib()
    tell("soak", mib_after=mib)


ROWS = {row.__name__: row for row in (memory, cpu, delay, health, soak)}


@contextmanager
def running(*command: object, **options: Any) -> Iterator[subprocess.Popen[bytes]]:
    with subprocess.Popen(list(map(str, command)), **options) as process:
        try:
            yield process
        finally:
            process.kill()


def commands(upstream: str, litellm: Path | None, folder: str) -> dict[str, list[object]]:
    """Each proxy has one worker."""
    ours = [sys.executable, "-c", "from ihtox_eval.cli import main; main()", "guard"]
    found: dict[str, list[object]] = {"ihtox": [*ours, "--upstream", upstream, "--no-probe"]}
    if litellm:
        model = {"model": "hosted_vllm/stand-in", "api_base": upstream, "api_key": _KEY}
        config = {
            "model_list": [{"model_name": "stand-in", "litellm_params": model}],
            "litellm_settings": {"telemetry": False},
            "general_settings": {"master_key": _KEY},
        }
        (path := Path(folder, "litellm.yaml")).write_text(json.dumps(config))
        found["litellm"] = [litellm, "--config", path, "--host", "127.0.0.1"]
    return found


async def warm_up(proxy: Target, process: subprocess.Popen[bytes]) -> None:
    while process.poll() is None:
        with suppress(aiohttp.ClientConnectionError):
            for name in range(20):
                await proxy.ask(Script(name, 20))
            return
        await asyncio.sleep(0.5)
    sys.exit(f"{proxy.name} did not start. To see why, run: {process.args!r}")


async def main(rows: list[str], litellm: Path | None) -> int:
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    async with aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=2),
        timeout=aiohttp.ClientTimeout(),
        raise_for_status=True,
        headers={"Authorization": f"Bearer {_KEY}"},
    ) as session:
        with ExitStack() as stack:
            command = sys.executable, "-m", "benchmarks.proxy_server"
            process = stack.enter_context(running(*command, stdout=subprocess.PIPE))
            assert process.stdout
            server = Target("direct", process.stdout.readline().decode().strip(), 0, session)
            folder, proxies = stack.enter_context(tempfile.TemporaryDirectory()), []
            for name, words in commands(server.url, litellm, folder).items():
                with socket.create_server(("127.0.0.1", 0)) as free:
                    port = free.getsockname()[1]
                started = running(*words, "--port", port, env=os.environ | _OFFLINE, **quiet)
                process = stack.enter_context(started)
                proxies.append(Target(name, f"http://127.0.0.1:{port}/v1", process.pid, session))
                await warm_up(proxies[-1], process)
            for row in rows:
                await ROWS[row](proxies, server)
    tell("wrong streams", **{proxy.name: proxy.wrong for proxy in proxies})
    return int(any(proxy.wrong for proxy in proxies))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.proxy", description=__doc__)
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=list(ROWS))
    parser.add_argument("--litellm", type=Path, help="its program, from `litellm[proxy]`")
    arguments = parser.parse_args()
    sys.exit(asyncio.run(main(arguments.rows, arguments.litellm)))
