"""What a user does to a page in Chromium."""

from playwright.sync_api import expect

_OVERFLOWING = """() => [...document.querySelectorAll('[data-testid=stMain], .wb-table, .wb-card')]
    .filter(each => each.scrollWidth > each.clientWidth + 1).map(each => each.innerText.slice(0, 80))"""


def settle(page):
    expect(page.locator("[data-test-script-state=notRunning]")).to_be_attached()


def fresh(page):
    """While a rerun is drawn, what it replaces stays in the page, and a locator would find both."""
    return page.locator("[data-stale=false]")


def fits(page):
    settle(page)
    assert page.evaluate(_OVERFLOWING) == []


def press(page, name):
    page.get_by_role("button", name=name).last.click()


def enter(page, label, text):
    page.locator("input").and_(page.get_by_label(label, exact=True)).fill(text)
    page.keyboard.press("Enter")


def pick(page, label, option, typed=None):
    page.get_by_role("combobox", name=label).click()
    page.keyboard.press("Control+a")
    page.keyboard.type(typed or option)
    page.get_by_role("option", name=option, exact=typed is None).first.click()
