"""A real browser, for the tests of the web page."""

import re

import pytest
from playwright.sync_api import expect, sync_playwright

_PATIENCE_MS = 30_000


@pytest.fixture(scope="module")
def browser(chromium):
    """Not for the whole session, since Playwright keeps an event loop running in this thread."""
    expect.set_options(timeout=_PATIENCE_MS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu", "--disable-quic"])


@pytest.fixture
def expected_failures():
    """Chromium logs each failed request as an error. A test adds a pattern for those that it provokes."""
    return []


@pytest.fixture
def page(browser, expected_failures):
    """A fresh tab. An exception, a breach of the content security policy or any other error in it fails the test."""
    errors = []
    with browser.new_context(color_scheme="light") as context:
        tab = context.new_page()
        tab.set_default_timeout(_PATIENCE_MS)
        tab.on("pageerror", lambda error: errors.append(error.stack))
        tab.on("console", lambda line: line.type == "error" and errors.append(f"{line.text} {line.location['url']}"))
        yield tab
    provoked = [re.compile(f"Failed to load resource: .*({pattern})") for pattern in expected_failures]
    assert [error for error in errors if not any(pattern.match(error) for pattern in provoked)] == []
