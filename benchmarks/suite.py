"""The CPU time of `ihtox suite` itself, on a stand-in server that answers at once.

It runs the baseline and the guard, and writes the report. One prompt in ten loops. Prints one line
of JSON for each number of prompts.
"""

import argparse
import json
import random
import resource
import subprocess
import sys
import tempfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

BUDGET, WORDS = 512, 250
COPY = "I am sorry about that, and I will try again. "
VOCABULARY = [*filter(str.isalpha, Path("tasks/repetition/words/common.txt").read_text().split())]


class StandIn(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def do_GET(self) -> None:
        self._answer(json.dumps({"data": [{"id": "stand-in", "owned_by": "vllm"}]}))

    def do_POST(self) -> None:
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        prompt, *prefill = (message["content"] for message in body["messages"])
        is_loop = "again" in prompt and not prefill
        own = random.Random(prompt).choices(VOCABULARY, k=4 if prefill else WORDS)
        text = COPY * (BUDGET // 10) if is_loop else f" {' '.join(own).lower()}."
        usage = {"prompt_tokens": 9, "completion_tokens": BUDGET if is_loop else len(own)}
        choice: dict[str, Any] = {"finish_reason": "length" if is_loop else "stop"}
        choice["delta" if body.get("stream") else "message"] = {"content": text}
        response = json.dumps({"choices": [choice], "usage": usage})
        if body.get("stream"):
            self._answer(f"data: {response}\n\ndata: [DONE]\n\n", "text/event-stream")
        else:
            self._answer(response)

    def _answer(self, content: str, kind: str = "application/json") -> None:
        self.send_response(200)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(content.encode())))
        self.end_headers()
        self.wfile.write(content.encode())

    def log_message(self, *_: object) -> None:
        pass


def measure(url: str, count: int) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        prompts, output = Path(folder, "prompts.txt"), Path(folder, "out")
        lines = (f"Describe room {n}{' again' * (n % 10 == 0)}.\n" for n in range(count))
        prompts.write_text("".join(lines))
        command = [Path(sys.executable).with_name("ihtox"), "suite", "stand-in", "--base-url", url]
        command += ["--prompts", prompts, "--variants", "baseline,guard", "-o", output]
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        subprocess.run([*command, "--max-tokens", str(BUDGET)], check=True, capture_output=True)
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
        (samples,) = (output / "guard").rglob("samples_*")
        repaired = sum("repairs" in json.loads(line) for line in samples.read_text().splitlines())
    seconds = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    return {
        "prompts": count,
        "repaired": repaired,
        "cpu_seconds": round(seconds, 1),
        "ms_a_prompt": round(1000 * seconds / count, 1),
        "peak_mib": after.ru_maxrss // 1024,
    }


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.suite", description=__doc__)
    parser.add_argument("--prompts", type=int, nargs="+", default=[500, 5000])
    with ThreadingHTTPServer(("127.0.0.1", 0), StandIn) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        for count in parser.parse_args().prompts:
            print(
                json.dumps(measure(f"http://127.0.0.1:{server.server_port}/v1", count)), flush=True
            )


if __name__ == "__main__":
    main()
