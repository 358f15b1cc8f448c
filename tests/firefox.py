"""Driving the system's Firefox by WebDriver BiDi, with the few methods of Playwright's that the tests use.

Playwright drives only its own build of Firefox, which is in no package.
"""

import base64
import itertools
import json
import subprocess
from contextlib import contextmanager
from tempfile import TemporaryDirectory

from websockets.sync.client import connect

from mishaps import eventually

LISTENING = "WebDriver BiDi listening on "


@contextmanager
def launched(path):
    with TemporaryDirectory() as profile:
        command = [path, "--headless", "--profile", profile, "--remote-debugging-port", "0"]
        with subprocess.Popen(
            command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
        ) as process:
            try:
                address = next(line for line in process.stderr if LISTENING in line).split()[-1]
                with connect(
                    f"{address}/session", max_size=None, proxy=None, open_timeout=120, ping_interval=None
                ) as socket:
                    yield (browser := Firefox(socket))
                    browser.send("browser.close")
                process.communicate(timeout=120)
            finally:
                process.kill()


class Firefox:
    def __init__(self, socket):
        self.socket, self.numbers, self.listeners = socket, itertools.count(1), []
        self.send("session.new", capabilities={})
        self.send("session.subscribe", events=["log.entryAdded"])

    def send(self, method, **params):
        self.socket.send(
            json.dumps({"id": (number := next(self.numbers)), "method": method, "params": params})
        )
        while (message := json.loads(self.socket.recv(timeout=120))).get("id") != number:
            for listener in self.listeners:
                listener(message["params"]["text"])
        assert message["type"] == "success", message
        return message["result"]


class Tab:
    """`complain` is called with whatever the page logs or raises."""

    def __init__(self, browser, complain, viewport):
        self.browser, browser.listeners = browser, [complain]
        self.context = browser.send("browsingContext.create", type="tab")["context"]
        self.set_viewport_size(viewport)

    def send(self, method, **params):
        return self.browser.send(method, context=self.context, **params)

    def set_viewport_size(self, viewport):
        self.send("browsingContext.setViewport", viewport=viewport)

    def goto(self, url):
        self.send("browsingContext.navigate", url=url, wait="complete")

    def evaluate(self, expression):
        wrapped = f"(async () => JSON.stringify((await ({expression})) ?? null))()"
        found = self.browser.send(
            "script.evaluate", expression=wrapped, target={"context": self.context}, awaitPromise=True
        )
        assert found["type"] == "success", found
        return json.loads(found["result"]["value"])

    def click(self, selector):
        node = f"document.querySelector({json.dumps(selector)})"
        self.evaluate(f"{node}.scrollIntoView({{block: 'center'}})")
        box = self.evaluate(f"{node}.getClientRects()[0]")
        x, y = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2
        moves = [{"type": "pointerMove", "x": int(x), "y": int(y)}]
        moves += [{"type": step, "button": 0} for step in ("pointerDown", "pointerUp")]
        self.send("input.performActions", actions=[{"type": "pointer", "id": "mouse", "actions": moves}])

    def wait_for_selector(self, selector):
        """The search may meet a document that is just being left."""

        def found():
            try:
                return self.send("browsingContext.locateNodes", locator={"type": "css", "value": selector})[
                    "nodes"
                ]
            except AssertionError:
                return False

        eventually(found)

    def screenshot(self, full_page):
        origin = "document" if full_page else "viewport"
        return base64.b64decode(self.send("browsingContext.captureScreenshot", origin=origin)["data"])

    def pdf(self):
        return base64.b64decode(self.send("browsingContext.print")["data"])

    def close(self):
        self.send("browsingContext.close")
