"""Signing in, and what a tenant's admin sees."""

import pytest
from passlib.hash import sha512_crypt
from playwright.sync_api import expect

from tests.console.scenes import leave_backlog
from tests.support.credentials import ROOT, SampleCredentials, assert_quiet, found_tenant
from turnout.testing import standalone

pytestmark = pytest.mark.compat

PASSWORD = "pa:ss wörd"


@pytest.fixture(scope="module")
def vault(tmp_path_factory):
    return SampleCredentials(tmp_path_factory.mktemp("vault"))


@pytest.fixture(scope="module")
def cluster(vault):
    users = vault.write(f"ann:{sha512_crypt.using(rounds=1000).hash(PASSWORD)}\n")
    settings = vault.tokens | {"authenticationProviders": "token,basic", "basicAuthConf": users}
    with standalone(brokers=2, settings=settings) as running:
        leave_backlog(running, f"{found_tenant(running, 'acme', 'ann', writer='produce')}/orders", 5)
        leave_backlog(running, "payroll", 9, "secret-subscription")
        yield running
        assert_quiet(running)


def sign_in(console, token):
    console.main.get_by_label("Token").fill(token)
    console.page.keyboard.press("Enter")


def test_a_token_is_asked_for_outlasts_a_reload_and_is_in_no_url(cluster, vault, console_of):
    console = console_of(cluster, "subscriptions")
    sign_in(console, vault.token(ROOT, -5))
    console.shows(console.main, "expired")
    sign_in(console, token := vault.token(ROOT))
    expect(console.cells("Subscription")).to_have_count(2)
    console.page.reload()
    expect(console.cells("Subscription")).to_have_count(2)
    assert not [url for _, url in console.requests if token in url]
    console.page.get_by_role("button", name="Sign out").click()
    expect(console.main.get_by_label("Token")).to_be_empty()
    expect(console.page.locator("body")).not_to_contain_text("payroll")


def test_a_tenants_admin_sees_that_tenant_and_no_error(cluster, console_of):
    console = console_of(cluster)
    for password in ("wrong", PASSWORD):
        console.main.get_by_label("User").fill("ann")
        console.main.get_by_label("Password").fill(password)
        console.main.get_by_role("button", name="Sign in with a password").click()
        expect(console.main.locator(".notice" if password == "wrong" else "table")).to_be_visible()
    console.refusals.clear()

    console.shows(console.main, "Nothing needs attention", "tenant acme", "acme/shop/orders")
    tabs = console.page.get_by_role("navigation", name="Pages", exact=True).get_by_role("link")
    expect(tabs).to_have_text(["Overview", "Topics", "Subscriptions", "Moves"])
    for address in ("", "topics", "subscriptions", "moves", "topics/persistent/acme/shop/orders?peek=latest"):
        text = console.open(address).main.inner_text()
        assert "public/" not in text
        assert "secret" not in text
        expect(console.page.locator(".notice")).to_have_count(0)
    expect(console.card("Messages").locator("pre")).to_have_count(5)
    console.shows(console.open("moves").main, "Migrations of acme", "Only a superuser sees")
    console.shows(console.open("storage").main, "This page is for superusers")
    assert console.refusals == []

    console.shows(console.open("topics/persistent/public/default/payroll").main, "admins of tenant 'public'")


def test_a_role_that_administers_nothing_is_told_so(cluster, vault, console_of):
    sign_in(console := console_of(cluster), vault.token("writer"))
    console.shows(console.main, "neither a superuser nor the admin of a tenant")
