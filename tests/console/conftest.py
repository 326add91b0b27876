import pytest

from tests.console.browser import Console, chromium


@pytest.fixture(scope="module")
def browser():
    with chromium() as running:
        yield running


@pytest.fixture
def console_of(browser):
    """Opens a cluster's or a broker's console. Whatever a test does there, the page only reads, and never fails."""
    opened = []

    def open_console(server, address="", **options):
        opened.append(console := Console(browser, server.admin_url, **options))
        return console.open(address)

    yield open_console
    for console in opened:
        console.context.close()
    for console in opened:
        assert console.errors == []
        assert {method for method, _ in console.requests} == {"GET"}
        assert [url for _, url in console.requests if not url.startswith("http://127.0.0.1:")] == []
