"""One real browser, with no network, for all the tests of the pages."""

import pytest
from playwright.sync_api import sync_playwright
from support import need


@pytest.fixture(scope="package")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=need("chromium"))


@pytest.fixture
def page(browser):
    context = browser.new_context(offline=True)
    page, trouble = context.new_page(), []
    page.on("pageerror", lambda error: trouble.append(error))
    page.on("console", lambda message: trouble.append(message.text))
    page.on("request", lambda sent: sent.is_navigation_request() or trouble.append(sent.url))
    yield page
    context.close()
    assert not trouble
