"""Time `ihtox scan` on logs made of a file's texts. For Linux.

Prints a line of JSON for each run. CPU time includes start-up and all worker processes.
The reference is the CPU time of parsing each record and compressing its text with zlib.
"""

import argparse
import gzip
import itertools
import json
import os
import subprocess
import sys
import tempfile
import time
import zlib
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

SHORT_CHARACTERS = 300
PIECE_CHARACTERS = 4
RESULT_CHARACTERS = 900
COMMAND = (
    "import atexit, time; atexit.register(lambda: print(time.process_time()));"
    "from ihtox_eval.cli import main; main()"
)


def body(**choice: object) -> str:
    usage = {"prompt_tokens": 20, "completion_tokens": 80}
    return json.dumps({"id": "a", "model": "m", "choices": [choice], "usage": usage})


def short(text: str) -> Iterator[str]:
    for at in range(0, len(text), SHORT_CHARACTERS):
        message = {"role": "assistant", "content": text[at : at + SHORT_CHARACTERS]}
        yield body(message=message, finish_reason="stop") + "\n"


def stream(text: str) -> Iterator[str]:
    for at in range(0, len(text), PIECE_CHARACTERS):
        choice = {"index": 0, "delta": {"content": text[at : at + PIECE_CHARACTERS]}}
        chunk = {"id": "a", "object": "chat.completion.chunk", "model": "m", "choices": [choice]}
        yield f"data: {json.dumps(chunk)}\n\n"
    yield "data: [DONE]\n\n"


def agent(text: str) -> Iterator[str]:
    """One conversation, in which each turn says a little, makes a call and gets a longer result."""
    messages: list[object] = [{"role": "user", "content": "Read it."}]
    for at in range(0, len(text), SHORT_CHARACTERS + RESULT_CHARACTERS):
        said, result = text[at : at + SHORT_CHARACTERS], text[at + SHORT_CHARACTERS :]
        call = {"id": f"c{at}", "function": {"name": "read", "arguments": f'{{"at": {at}}}'}}
        messages += [
            {"role": "assistant", "content": said, "tool_calls": [call]},
            {"role": "tool", "tool_call_id": f"c{at}", "content": result[:RESULT_CHARACTERS]},
        ]
    yield json.dumps({"messages": messages}) + "\n"


# What a log of each layout has for one text.
LAYOUTS = {
    "long": lambda text: [json.dumps({"response": text}) + "\n"],
    "short": short,
    "array": lambda text: [json.dumps({"response": text}) + ","],
    "stream": stream,
    "agent": agent,
}


def write_log(path: Path, layout: str, texts: list[str], megabytes: float) -> None:
    start, end = ("[", '{"response": ""}]') if layout == "array" else ("", "")
    with path.open("w") as file:
        size = file.write(start)
        for text in itertools.cycle(texts):
            if (size := size + sum(map(file.write, LAYOUTS[layout](text)))) >= megabytes * 1e6:
                break
        file.write(end)


def reference_seconds(log: Path, layout: str) -> float:
    # After a large block is freed, glibc stops returning zlib's memory to the system at each call,
    # which would more than double the reference on short texts.
    bytearray(2**24)
    start = time.process_time()
    with log.open() as file:
        for text in texts_in(file, layout):
            zlib.compress(text.encode("utf-8", "surrogatepass"))
    return time.process_time() - start


def texts_in(lines: Iterator[str], layout: str) -> Iterator[str]:
    pieces: list[str] = []
    for line in filter(str.strip, lines):
        if layout == "long":
            yield json.loads(line)["response"]
        elif layout == "array":
            yield from (record["response"] for record in json.loads(line))
        elif layout == "short":
            yield json.loads(line)["choices"][0]["message"]["content"]
        elif layout == "agent":
            yield "".join(message["content"] for message in json.loads(line)["messages"])
        elif line.startswith("data: {"):
            pieces.append(json.loads(line[6:])["choices"][0]["delta"]["content"])
        else:
            yield "".join(pieces)
            pieces.clear()


def run(log: Path, *options: str) -> dict[str, float]:
    """The peak is that of the largest process."""
    command = [sys.executable, "-c", COMMAND, "scan", str(log), "--json", *options]
    environment = os.environ | {"OMP_NUM_THREADS": "1"}
    start = time.perf_counter()
    with subprocess.Popen(
        command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
    ) as process:
        assert process.stdout is not None
        *printed, own_cpu = process.stdout.readlines()
        usage = os.wait4(process.pid, 0)[2]
    seconds, cpu = time.perf_counter() - start, usage.ru_utime + usage.ru_stime
    megabytes, report = log.stat().st_size / 1e6, json.loads(b"".join(printed))
    return {
        "mb": round(megabytes, 1),
        "cpu_seconds": round(cpu, 1),
        "main_process_cpu_seconds": round(float(own_cpu), 1),
        "seconds": round(seconds, 1),
        "load": round(os.getloadavg()[0], 1),
        "mb_per_cpu_second": round(megabytes / cpu, 2),
        "peak_mb": round(usage.ru_maxrss / 1024),
        "outputs": report["total"],
        "looping": report["looping"],
    }


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.scan", description=__doc__)
    parser.add_argument("texts", type=Path, help="gzipped JSON lines")
    parser.add_argument("--field", default="text")
    parser.add_argument("--layouts", nargs="+", choices=LAYOUTS, default=list(LAYOUTS))
    parser.add_argument("--megabytes", nargs="+", type=float, default=[25, 250])
    arguments = parser.parse_args()
    with gzip.open(arguments.texts, "rt", encoding="utf-8") as file:
        texts = [json.loads(line)[arguments.field] for line in file]
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder) / "log.json"
        for layout, megabytes in itertools.product(arguments.layouts, arguments.megabytes):
            write_log(log, layout, texts, megabytes)
            runs = {"one core": ["--jobs", "1"]}
            if megabytes == max(arguments.megabytes):
                runs["all cores"] = []
            for name, how in runs.items():
                figures = run(log, *how)
                # In a process of its own: Linux counts this one's memory in the peak of a scan.
                with ProcessPoolExecutor(1) as pool:
                    reference = pool.submit(reference_seconds, log, layout).result()
                figures["times_reference"] = round(figures["cpu_seconds"] / reference, 1)
                print(json.dumps({"layout": layout, "run": name, **figures}), flush=True)


if __name__ == "__main__":
    main()
