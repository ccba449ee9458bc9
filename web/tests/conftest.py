"""Opens the page in headless Chromium, from disk and with no network, beside the native program of the same tree."""

import json
import re
import shlex
import shutil
import subprocess
from pathlib import Path
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect, sync_playwright

ROOT = Path(__file__).resolve().parents[2]
PAGE = ROOT / "build/web/gradwire.html"
PROGRAM = ROOT / "build/gradwire"

expect.set_options(timeout=60_000)


@pytest.fixture(scope="session")
def browser():
    program = shutil.which("chromium")
    assert program, "install Chromium; ./dev web check does"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


class Visit:
    """One tab with the page in it."""

    def __init__(self, page, folder):
        self.page = page
        self.folder = folder

    def settle(self):
        expect(self.page.locator("main")).to_have_attribute("aria-busy", "false")
        assert not re.search(r"NaN|undefined|Infinity|\[object", self.page.locator("main").inner_html())
        assert self.page.evaluate("document.documentElement.scrollWidth <= innerWidth")
        return self

    def type(self, field, text):
        self.page.fill(f"#{field}", text)
        self.page.press(f"#{field}", "Tab")
        return self.settle()

    def drop(self, *paths):
        """Drops files on the page, as a hand would."""
        files = [[path.name, list(path.read_bytes())] for path in paths]
        script = """files => {
          const transfer = new DataTransfer();
          for (const [name, data] of files) transfer.items.add(new File([new Uint8Array(data)], name));
          return transfer;
        }"""
        self.page.dispatch_event("main", "drop", {"dataTransfer": self.page.evaluate_handle(script, files)})
        expect(self.page.locator("form")).to_contain_text(paths[-1].name.removesuffix(".gz"))
        return self.settle()

    def text(self, selector="#answer"):
        return self.page.locator(selector).first.inner_text()

    def figure(self, name):
        """The value and the note of a key figure."""
        return self.page.locator(
            f".figures > div:has(> span:first-child:text-is('{name}')) > :not(:first-child)"
        ).all_inner_texts()

    def commands(self):
        return [shlex.split(line)[1:] for line in self.text("#command").splitlines()]

    def native(self, *words):
        return subprocess.run([PROGRAM, *words], capture_output=True, text=True, cwd=self.folder, check=False)

    def native_result(self, index=0):
        """What the program says to the command line that the page shows."""
        done = self.native(*self.commands()[index], "--json")
        assert done.stdout, done.stderr
        return json.loads(done.stdout)

    def own_result(self):
        """The document from which the page drew its answer."""
        script = """() => {
          const command = currentAnswer.commands[0];
          return (engine.recall(asJson(command)) ?? engine.recall(asReport(command))).out;
        }"""
        return json.loads(self.page.evaluate(script))

    def link(self):
        self.page.locator("#notice").evaluate("notice => notice.textContent = ''")
        self.page.click("#copy-link")
        expect(self.page.locator("#notice")).to_contain_text("Copied")
        return self.page.evaluate("navigator.clipboard.readText()")


@pytest.fixture
def visit(browser, tmp_path):
    """Opens the page with these values in its address. No script may fail, and nothing may be fetched."""
    context = browser.new_context(offline=True, permissions=["clipboard-read", "clipboard-write"])
    context.set_default_timeout(60_000)
    faults = []

    def open_page(address=None, width=1280, **values):
        page = context.new_page()
        page.set_viewport_size({"width": width, "height": 900})
        page.on("pageerror", faults.append)
        page.on("console", faults.append)
        page.on("request", lambda request: request.url.startswith((PAGE.as_uri(), "blob:")) or faults.append(request))
        page.goto(address or PAGE.as_uri() + ("#" + urlencode(values) if values else ""))
        return Visit(page, tmp_path).settle()

    yield open_page
    context.close()
    assert not faults
