"""The installed Chromium, driven by Playwright, and a console that is open in it."""

import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect, sync_playwright

DESKTOP, PHONE = {"width": 1280, "height": 800}, {"width": 390, "height": 844}
PATIENCE_MS = 60_000


@contextmanager
def chromium():
    """Playwright holds this thread's event loop meanwhile, so no `async` test may run inside."""
    path = shutil.which("chromium") or shutil.which("google-chrome") or pytest.fail("install Chromium")
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as driver:
        only_loopback = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        browser = driver.chromium.launch(executable_path=path, args=[only_loopback, "--no-proxy-server"])
        try:
            yield browser
        finally:
            browser.close()


class Console:
    """One tab. It notes every request, every refusal, and every error of the page's own scripts."""

    def __init__(self, browser, admin_url, viewport=DESKTOP, **options):
        self.url = f"{admin_url}/console"
        self.context = browser.new_context(viewport=viewport, **options)
        self.context.set_default_timeout(PATIENCE_MS)
        self.page = page = self.context.new_page()
        self.main = page.get_by_role("main")
        self.requests, self.refusals, self.errors = [], [], []
        page.on("request", lambda request: self.requests.append((request.method, request.url)))
        page.on("response", lambda answer: answer.status >= 400 and self.refusals.append((answer.status, answer.url)))
        page.on("pageerror", lambda error: self.errors.append(error.stack))
        page.on("console", lambda line: "Content Security Policy" in line.text and self.errors.append(line.text))

    def open(self, address=""):
        self.page.goto(f"{self.url}#/{address}")
        expect(self.main.locator(".page:not([data-key=loading])")).to_be_visible()
        return self

    def tab(self, name):
        self.page.get_by_role("navigation", name="Pages", exact=True).get_by_role("link", name=name).click()

    def card(self, title):
        return self.main.get_by_role("region", name=title, exact=True)

    def row(self, text):
        return self.main.locator("tbody tr").filter(has_text=text)

    def cells(self, label):
        return self.main.locator(f'td[data-label="{label}"]')

    def finding(self, text):
        return self.main.get_by_role("article").filter(has_text=text)

    def shows(self, locator, *texts):
        for text in texts:
            expect(locator).to_contain_text(text)

    def has_no_sideways_scrolling(self):
        wide = "[document.documentElement, ...document.querySelectorAll('.table')]"
        return not self.page.evaluate(f"{wide}.some((it) => it.scrollWidth > it.clientWidth + 1)")
