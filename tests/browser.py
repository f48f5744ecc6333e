"""Headless Chromium, driven over its debugging pipe."""

import contextlib
import json
import os
import shutil
import subprocess

import pytest

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
needs_chromium = pytest.mark.skipif(CHROMIUM is None, reason="needs chromium on PATH")
_FLAGS = (
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update", "--remote-debugging-pipe"),
)
_HELPERS = """
const all = (query, root = document) => [...root.querySelectorAll(query)];
const one = (query, words = "") => all(query).find((each) => each.textContent.includes(words));
const until = async (holds) => {
  for (let tries = 0; !holds(); tries++) {
    if (tries > 3000) throw Error(`waited in vain for ${holds}`);
    await new Promise((done) => setTimeout(done, 10));
  }
};
"""


class Browser:
    def __init__(self, process):
        self._process, self._unread, self._count, self._session = process, b"", 0, {}
        self.events = []
        target = self.ask("Target.createTarget", url="about:blank")
        self._session = self.ask("Target.attachToTarget", **target, flatten=True)
        for domain in ("Page", "Runtime", "Network", "Log"):
            self.ask(f"{domain}.enable")

    def ask(self, method, **params):
        self._count += 1
        message = {"id": self._count, "method": method, "params": params, **self._session}
        self._process.stdin.write(json.dumps(message).encode() + b"\0")
        while (answer := self._read()).get("id") != self._count:
            pass
        return answer["result"]

    def _read(self):
        while b"\0" not in self._unread:
            more = self._process.stdout.read(2**16)
            assert more, "Chromium has quit"
            self._unread += more
        text, _, self._unread = self._unread.partition(b"\0")
        if "method" in (message := json.loads(text)):
            self.events.append(message)
        return message

    def open(self, path, width=1300, scheme="light"):
        size = {"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": False}
        self.ask("Emulation.setDeviceMetricsOverride", **size)
        features = [{"name": "prefers-color-scheme", "value": scheme}]
        self.ask("Emulation.setEmulatedMedia", features=features)
        self.events.clear()
        self.ask("Page.navigate", url=path.as_uri())
        while not self.happened("Page.loadEventFired"):
            self._read()
        return self

    def happened(self, *methods):
        return [event["params"] for event in self.events if event["method"] in methods]

    def run(self, code):
        """The body of an async function, which can use `all`, `one` and `until`."""
        expression = f"(async () => {{{_HELPERS}{code}}})()"
        done = self.ask(
            "Runtime.evaluate", expression=expression, awaitPromise=True, returnByValue=True
        )
        assert "exceptionDetails" not in done, done
        return done["result"].get("value")


@contextlib.contextmanager
def chromium(profile):
    is_root = hasattr(os, "geteuid") and os.geteuid() == 0  # it has no sandbox for root
    flags = [*_FLAGS, f"--user-data-dir={profile}", *["--no-sandbox"] * is_root]
    # Chromium reads commands from descriptor 3, and answers on 4.
    command = ["sh", "-c", 'exec "$@" 3<&0 4>&1 >/dev/null 2>&1', "sh", CHROMIUM, *flags]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with subprocess.Popen(command, **pipes) as process:
        try:
            yield Browser(process)
        finally:
            process.terminate()
