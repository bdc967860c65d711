import os
import shutil
from pathlib import Path

import pytest

HOSTILE = '</script><script>window.hacked=1</script><img src=x onerror="window.hacked=1"><!-- $rows'
FLAGS = ["--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
FLAGS += ["--disable-component-update", "--disable-sync"]


def line(text, name, team, confidence):
    span = name and [text.index(name), text.index(name) + len(name)]
    return {
        "input": {"note": "a column of more words than any text has " * 3, "text": text},
        "output": {"name": name, "team": team},
        "finish_reason": "complete",
        "confidence": confidence,
        "fields": {
            "/name": {"value": name, "confidence": confidence, "span": span},
            "/team": {"value": team, "confidence": 1.0, "span": None},
        },
    }


LINES = [
    line("🙂🙂 Zoë was charged twice", "Zoë", "billing", 0.9),
    line(HOSTILE, "<img", "<b>bold</b>", 0.2),
    {"input": {"text": "unread", HOSTILE: HOSTILE}, "error": HOSTILE},
    line("Refund, please", None, "billing", 0.5),
]


def test_users_text_cannot_leave_the_pages_data(export):
    assert export("a.html", LINES).status == 0
    page = Path("a.html").read_text("utf-8")
    assert (page.count("</script>"), page.count("<img"), page.count("<!--")) == (2, 0, 0)


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    program = os.environ.get("CHROMIUM") or shutil.which("chromium")
    assert program, "install Chromium, or set CHROMIUM to its path"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=FLAGS)


@pytest.fixture
def review(browser, export):
    """Opens the page of some lines. It must raise no error, and ask for nothing but itself."""
    page, requests, errors = browser.new_page(offline=True), [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("pageerror", lambda error: errors.append(error.message))
    page.on("console", lambda message: errors.append(message.text))

    def review(lines):
        export("a.html", lines)
        page.goto(Path("a.html").resolve().as_uri())
        return page

    yield review
    assert (requests, errors) == ([page.url], [])
    page.close()


def texts(page, selector):
    return page.locator(selector).all_text_contents()


@pytest.mark.extras
def test_the_page_shows_doubtful_rows_first_with_their_quotes_and_the_labels(review):
    page = review(LINES)
    assert texts(page, ".number") == ["2", "1", "3", "0"]
    assert texts(page, "mark") == ["<img", "Zoë"]
    assert texts(page, "aside h2") == ["team"]
    assert texts(page, "aside span") == ["billing", "2", "<b>bold</b>", "1"]
    assert texts(page, ".text")[1] == HOSTILE
    assert (page.evaluate("window.hacked"), page.locator("img, b").count()) == (None, 0)
    page.click("aside button")
    assert texts(page, ".number") == ["3", "0"]
    page.select_option("#order", "row")
    assert texts(page, ".number") == ["0", "3"]
    page.fill("#search", "ZOË")
    assert texts(page, ".number") == ["0"]


@pytest.mark.extras
def test_a_page_of_100_000_rows_draws_a_hundred_at_a_time(review):
    page = review(
        {"input": {"text": f"ticket {n}."}, "output": f"team {n % 4}", "confidence": 1 - n / 1e5}
        for n in range(100_000)
    )
    assert texts(page, ".number") == [str(99_999 - n) for n in range(100)]
    assert texts(page, "aside span")[:2] == ["team 0", "25,000"]
    page.click("#next")
    assert texts(page, "#range") == ["101–200 of 100,000"]
    page.fill("#search", "ticket 54321.")
    assert texts(page, ".number") == ["54321"]
