"""Actions and locators for the dashboard's browser tests."""

from playwright.sync_api import expect


def locate_rule_rows(page):
    return page.locator("#rule-rows td:first-child")


def format_rule_text(antecedent, consequent):
    return "".join([*antecedent, "→", *consequent])


def activate(locator):
    """Tap on a touch screen, and click otherwise."""
    has_touch = locator.page.evaluate("navigator.maxTouchPoints > 0")
    return locator.tap() if has_touch else locator.click()


def press_button(page, name):
    activate(page.get_by_role("button", name=name, exact=True))


def submit_text(page, label, text):
    field = page.get_by_label(label, exact=True).and_(page.locator("input"))
    field.fill(text)
    field.press("Enter")


def add_to_cart(page, text):
    submit_text(page, "Item for the cart", text)


def expect_connection(page, text):
    expect(page.locator("#connection")).to_have_text(text)
