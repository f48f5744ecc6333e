"""How long the page of a large run takes to write, open and search: python -m benchmarks.page

The replies are those of the report on quantization, repeated. It needs Chromium.
"""

import json
import shutil
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from ihtox_eval import write_report

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from browser import Browser, chromium

ARCHIVE = Path(__file__).parents[1] / "reports/quantization/runs.zip"
RUNS = ("Q4_K_M/baseline", "Q4_K_M/guard", "Q8_0/guard", "F16/guard", "Q3_K_M/guard")
COPIES = 40
OPEN = """await until(() => one(".prompt"));
await new Promise(requestAnimationFrame);
return performance.now() / 1000"""
SEARCH = """const start = performance.now(), box = one("#search");
box.value = "lighthouse";
box.dispatchEvent(new Event("input"));
await until(() => !one("#status", "Searching"));
return (performance.now() - start) / 1000"""


def enlarge(source: Path, target: Path) -> int:
    """Write a run as a variant of one model, with each prompt `COPIES` times."""
    lines = (source / "samples_loops_custom.jsonl").read_bytes().splitlines() * COPIES
    results = json.loads((source / "results.json").read_text())
    results["n-samples"]["loops_custom"]["effective"] = len(lines)
    results["config"]["ihtox"] |= {"model": "model", "fingerprint": "same"}
    target.mkdir(parents=True)
    (target / "results.json").write_text(json.dumps(results))
    rows = (json.loads(line) | {"doc_id": number} for number, line in enumerate(lines))
    (target / "samples_loops_custom.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return len(lines)


def timed(browser: Browser, action: Callable[[], float]) -> tuple[float, float]:
    """The seconds that `action` reports, and the CPU time that the tab spent meanwhile."""

    def cpu() -> float:
        metrics = browser.ask("Performance.getMetrics")["metrics"]
        return next(metric["value"] for metric in metrics if metric["name"] == "ProcessTime")

    before = cpu()
    return action(), cpu() - before


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        shutil.unpack_archive(ARCHIVE, folder)
        for number, run in enumerate(RUNS):
            size = enlarge(folder / "runs" / run / "loops_custom", folder / "large" / str(number))
        start = time.process_time()
        write_report(folder / "large", folder)
        spent, page = time.process_time() - start, folder / "index.html"
        print(f"{size:,} prompts, {len(RUNS)} variants: {page.stat().st_size / 1e6:.1f} MB")
        print(f"Writing: {spent:.1f} s of CPU")
        with chromium(folder / "profile") as browser:
            browser.ask("Performance.enable")
            opening = [timed(browser, lambda: browser.open(page).run(OPEN)) for _ in range(5)]
            search = timed(browser, lambda: browser.run(SEARCH))
        wall, cpu = map(statistics.median, zip(*opening, strict=True))
        print(f"Opening, the median of 5: {wall:.2f} s, and {cpu:.2f} s of the tab's CPU")
        print("The first search: {:.2f} s, and {:.2f} s of the tab's CPU".format(*search))


if __name__ == "__main__":
    main()
