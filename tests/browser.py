"""Headless Chromium, driven over its DevTools pipe, which needs no driver and opens no port."""

import json
import os
import subprocess
from contextlib import contextmanager

from programs import program

FLAGS = [
    "--headless",
    "--remote-debugging-pipe",
    "--disable-gpu",
    "--disable-dev-shm-usage",
    "--no-first-run",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    # Or it starts a process for each page, and more for a toolbar that nobody sees.
    "--no-startup-window",
    "--disable-extensions",
    "--disable-back-forward-cache",
    "--disable-features=SpareRendererForSitePerProcess,WebUIOmniboxPopup,WebUIOmniboxAimPopup",
]


class Tab:
    def __init__(self, process, log):
        self.process, self.log = process, log
        self.unread, self.events, self.num_calls, self.session = b"", [], 0, {}
        target = self.call("Target.createTarget", url="about:blank")
        self.session = self.call("Target.attachToTarget", **target, flatten=True)
        self.call("Page.enable")
        self.call("Page.setLifecycleEventsEnabled", enabled=True)

    def _receive(self):
        while b"\0" not in self.unread:
            chunk = self.process.stdout.read1()
            assert chunk, f"Chromium ended:\n{self.log.read_text()}"
            self.unread += chunk
        text, _, self.unread = self.unread.partition(b"\0")
        message = json.loads(text)
        if message.get("method") == "Page.lifecycleEvent":
            self.events.append((message["params"]["loaderId"], message["params"]["name"]))
        return message

    def call(self, method, **params):
        self.num_calls += 1
        request = {"id": self.num_calls, "method": method, "params": params, **self.session}
        self.process.stdin.write(json.dumps(request).encode() + b"\0")
        self.process.stdin.flush()
        while (reply := self._receive()).get("id") != self.num_calls:
            pass
        assert "error" not in reply, reply
        return reply["result"]

    def open(self, path):
        loader = self.call("Page.navigate", url=path.as_uri())["loaderId"]
        while (loader, "load") not in self.events:
            self._receive()

    def resize(self, width, height):
        size = {"width": width, "height": height, "deviceScaleFactor": 1}
        self.call("Emulation.setDeviceMetricsOverride", **size, mobile=False)

    def each(self, selector, expression):
        """The value of a JavaScript expression for each element `e`. No CSP applies to it."""
        script = f"[...document.querySelectorAll({json.dumps(selector)})].map(e => {expression})"
        reply = self.call("Runtime.evaluate", expression=script, returnByValue=True)
        assert "exceptionDetails" not in reply, reply
        return reply["result"]["value"]


@contextmanager
def chromium(folder):
    line = [program("chromium", "chromium-browser"), *FLAGS, f"--user-data-dir={folder}/profile"]
    if os.geteuid() == 0:
        line.append("--no-sandbox")  # It refuses to start as root otherwise.
    # Chromium reads descriptor 3 and writes 4, and Popen can't choose a descriptor's number.
    shell = ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >&2', "sh"]
    log, pipe = folder / "chromium.log", subprocess.PIPE
    with (
        log.open("w") as errors,
        subprocess.Popen(shell + line, stdin=pipe, stdout=pipe, stderr=errors) as process,
    ):
        try:
            yield Tab(process, log)
        finally:
            process.terminate()
