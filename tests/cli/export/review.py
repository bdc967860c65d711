"""Works the review page in Chromium, as a person does."""

import json
import os
import shutil
from contextlib import contextmanager
from pathlib import Path

FLAGS = ["--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
FLAGS += ["--disable-component-update", "--disable-sync"]

_BOX_OF_CHARACTER = """([words, is_last]) => {
  const pane = document.getElementById("text");
  let offset = pane.textContent.indexOf(words) + (is_last ? words.length - 1 : 0);
  const nodes = document.createTreeWalker(pane, NodeFilter.SHOW_TEXT);
  while (offset >= nodes.nextNode().length) offset -= nodes.currentNode.length;
  const range = new Range();
  range.setStart(nodes.currentNode, offset);
  range.setEnd(nodes.currentNode, offset + 1);
  return range.getBoundingClientRect().toJSON();
}"""


@contextmanager
def chromium():
    from playwright.sync_api import sync_playwright

    program = os.environ.get("CHROMIUM") or shutil.which("chromium")
    assert program, "install Chromium, or set CHROMIUM to its path"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=FLAGS)


@contextmanager
def profile(browser):
    """A context with empty storage. Its pages must raise no error, and ask only for themselves."""
    context, requests, errors = browser.new_context(offline=True), [], []
    context.set_default_timeout(10_000)
    context.on("request", lambda request: requests.append(request.resource_type))
    context.on("weberror", lambda error: errors.append(error.error.stack))
    context.on("console", lambda message: errors.append(message.text))
    with context:
        yield context
    assert (set(requests) - {"document"}, errors) == (set(), [])


class Review:
    """One tab with an exported page. Fields are named by their JSON pointers."""

    def __init__(self, context, path):
        self.page = context.new_page()
        self.page.goto(Path(path).resolve().as_uri())
        self.settle()

    def settle(self):
        """Waits for the page to read or write its storage, which is quicker than any person."""
        self.page.evaluate("corrections.settled")

    def reload(self):
        self.settle()
        self.page.reload()
        self.settle()

    def texts(self, selector):
        return self.page.locator(selector).all_text_contents()

    def press(self, *keys):
        for key in keys:
            self.page.keyboard.press(key)

    def type(self, text):
        self.page.keyboard.type(text)

    def open_row(self, row):
        self.page.locator("#rows .number").get_by_text(str(row), exact=True).click()

    def field(self, pointer):
        return self.page.locator(f"[data-pointer={json.dumps(pointer)}]")

    def box(self, pointer):
        return self.field(pointer).locator("textarea")

    def click(self, name):
        self.page.get_by_role("button", name=name, exact=True).click()

    def pick(self, pointer, label):
        """Picks a label, or toggles a tag."""
        self.field(pointer).get_by_label(label, exact=True).click()

    def drag_over(self, words):
        """Selects the first occurrence of `words` in the text, with the mouse."""
        first, last = (self.page.evaluate(_BOX_OF_CHARACTER, [words, end]) for end in (False, True))
        self.page.mouse.move(first["left"] + 1, first["top"] + first["height"] / 2)
        self.page.mouse.down()
        self.page.mouse.move(last["right"] - 1, last["top"] + last["height"] / 2)
        self.page.mouse.up()

    def select(self, pointer, words):
        """Sets a field to words of the text."""
        self.box(pointer).click()
        self.drag_over(words)

    def confirm(self):
        self.press("Control+Enter")

    def save(self, path="corrections.jsonl"):
        """Saves the corrections to `path`, and gives the file's lines."""
        with self.page.expect_download() as download:
            self.press("Control+s")
        download.value.save_as(path)
        return [json.loads(line) for line in Path(path).read_text("utf-8").splitlines()]
