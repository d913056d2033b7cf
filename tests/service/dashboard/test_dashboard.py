"""The dashboard's questions, addresses, cart and charts, on a fixed window behind a proxy."""

import csv
import re
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect

from streamer.engine.rules.measures import MEASURES
from tests.support.dashboard_page import (
    activate,
    add_to_cart,
    format_rule_text,
    locate_rule_rows,
    press_button,
    submit_text,
)
from tests.support.http_service import BASKETS, get_json
from tests.support.prefix_proxy import PrefixProxy
from tests.support.processes import ServiceProcess

MARKUP = "<img src=x onerror=\"document.title='taken'\">"
LONG_NAMES = [f"Organic stoneground wholemeal spelt flour from the mill, {n} kg" for n in (1, 2)]
GROUP_BASKETS = {
    "Zürich": [["bread", "butter"]] * 40 + [["bread"]] * 2,
    "Bern": [["bread", "butter"]] * 2 + [["bread"]] * 60,
}
UNGROUPED_BASKETS = [
    *BASKETS.values(),
    *[[MARKUP, "\u202eקרם " + "W" * 300]] * 2,
    *[["ham", "mustard"]] * 3,
    *[["hamburger meat", "bun"]] * 4,
    *[["1022", "=1+1"]] * 5,
    *[[name, "yeast"] for name in LONG_NAMES] * 3,
    *[["left shoe", "right shoe"]] * 2499,
    *[["gin", "tonic", "lime", "ice"]] * 2,
    ["left shoe"],
    ["saffron"],
    *[["newspaper"]] * 2,
]


@pytest.fixture(scope="module")
def service(tmp_path_factory, browser):
    state_directory = tmp_path_factory.mktemp("dashboard") / "state"
    events = [{"items": items} for items in UNGROUPED_BASKETS]
    for store, baskets in GROUP_BASKETS.items():
        events += [{"items": items, "store": store} for items in baskets]
    events = [event | {"id": f"<b>{index}</b>"} for index, event in enumerate(events)]
    with ServiceProcess(state_directory, "--min-count", "2", "--group-by", "store") as service:
        service.post_events([*events, {"op": "upsert_item", "item": "1022", "label": "Crème"}])
        yield service


@pytest.fixture(scope="module")
def proxy(service):
    with PrefixProxy(service) as proxy:
        yield proxy


@pytest.fixture
def open_view(page, proxy):
    return lambda **view: page.goto(f"{proxy.url}?{urlencode(view, doseq=True)}")


def get_rule_texts(service, **query):
    rules = get_json(service, "/v1/rules", **{"limit": 15, **query})["rules"]
    texts = (format_rule_text(rule["antecedent"], rule["consequent"]) for rule in rules)
    return [text.replace("1022", "Crème") for text in texts]


def expect_rules(page, service, **query):
    expect(locate_rule_rows(page)).to_have_text(get_rule_texts(service, **query))


def test_item_pickers_complete_and_filter_each_side(page, service, open_view):
    open_view()
    page.get_by_label("Then", exact=True).fill("CAFE")
    activate(page.get_by_role("option", name="Café"))
    expect(locate_rule_rows(page)).to_have_text(["milk→Café"])
    expect(page.locator("#items")).to_contain_text("In 3 baskets")
    expect(page.locator("#items li").first).to_contain_text("milkIn 66.7% of baskets with Café")
    submit_text(page, "If", "tea")
    expect(locate_rule_rows(page)).to_have_count(0)

    open_view()
    page.get_by_label("If", exact=True).fill("creme")
    expect(page.get_by_role("listbox").get_by_role("option")).to_have_text(
        ["Crème (1022)5 baskets"]
    )
    page.keyboard.press("ArrowDown")
    page.keyboard.press("Enter")
    expect(locate_rule_rows(page)).to_have_text(["Crème→=1+1"])
    press_button(page, "Remove Crème")
    submit_text(page, "Either side", "saffron")  # It is in no rule.
    expect(page.locator("#items")).to_contain_text("saffron is in only 1 basket; a pair needs 2.")
    expect(page.get_by_text("No rule passes these filters.")).to_be_visible()


def test_rule_table_filters_sorting_and_pages_match_api(page, service, open_view):
    open_view()
    expect_rules(page, service)
    press_button(page, "Next")
    expect_rules(page, service, offset=15)
    submit_text(page, "Page", "3")
    expect_rules(page, service, offset=30)
    submit_text(page, "Page", "99")
    expect(page.locator("#rule-pages .page-range")).to_have_text("76–79 of 79")
    page.get_by_label("Rows").select_option("50")
    expect_rules(page, service, limit=50)
    page.get_by_label("Rows").select_option("15")
    for order in "desc", "asc":
        activate(page.get_by_role("button", name=re.compile("^Confidence")))
        expect_rules(page, service, sort="confidence", order=order)
    page.get_by_label("Sort by").select_option("p_value")
    expect_rules(page, service, sort="p_value")
    page.get_by_label("Sort by").select_option("lift")

    query = {}
    for label, input_text, name, value in [
        ("Search", "TEA", "search", "tea"),
        ("Confidence ≥ %", "75", "min_confidence", 0.75),
        ("Lift ≥", "400", "min_lift", 400),
    ]:
        previous, query[name] = get_rule_texts(service, **query), value
        page.get_by_label(label).fill(input_text)
        assert [] != get_rule_texts(service, **query) != previous
        expect_rules(page, service, **query)
    for label, name in ("redundant", "prune_redundant"), ("insignificant", "prune_insignificant"):
        open_view(search="tea")
        page.get_by_label(f"Hide {label}").check()
        assert get_rule_texts(service, search="tea", **{name: True}) != get_rule_texts(
            service, search="tea"
        )
        expect_rules(page, service, search="tea", **{name: True})

    activate(page.get_by_text("What the measures mean"))
    expect(page.locator("#definitions dd:visible")).to_have_count(len(MEASURES) + 1)


def test_view_survives_reload_and_history_steps_through_it(page, service, open_view):
    open_view()
    page.get_by_label("Confidence ≥ %").fill("50")
    page.get_by_label("Sort by").select_option("count")
    expect_rules(page, service, sort="count")
    press_button(page, "Next")
    add_to_cart(page, "salt, fine")
    activate(page.locator("#recommendations").get_by_role("button", name="egg"))
    page.reload()
    dialog = page.get_by_role("dialog")
    expect(dialog).to_contain_text("Of the 3 baskets with salt, fine, 2 (66.7%) also contain egg")
    expect_rules(page, service, sort="count", offset=15)
    expect(page.get_by_label("Confidence ≥ %")).to_have_value("50")

    page.go_back()
    expect(dialog).to_be_hidden()
    expect(page.locator("#cart")).to_have_text("salt, fine")
    page.go_back()
    expect(page.locator("#cart")).to_be_empty()
    page.go_back()
    expect_rules(page, service, sort="count")
    for _ in range(3):
        page.go_forward()
    expect(dialog).to_contain_text("also contain egg")


def test_view_invalid_address_fields_use_defaults(page, service, open_view):
    open_view(sort="constructor", size="7", page="-1", rule="not a rule")
    expect(page.get_by_role("dialog")).to_contain_text("No longer holds")
    expect_rules(page, service)


def test_group_selector_shows_own_rules_and_differences(page, open_view):
    open_view()
    submit_text(page, "Group (store)", "zurich")
    expect(page.locator("#group-note")).to_contain_text("42 baskets and 2 rules")
    page.reload()
    expect(locate_rule_rows(page)).to_have_count(2)
    expect(page.locator("#differences td")).to_have_text(
        ["bread→butter", "95.2%40 of 42", "3.2%2 of 62"]
    )
    activate(locate_rule_rows(page).filter(has_text="bread→butter"))
    expect(page.get_by_role("dialog")).to_contain_text("Of the 42 baskets with bread, 40")
    press_button(page, "Close")
    press_button(page, "Remove Zürich")
    expect(locate_rule_rows(page)).to_have_count(15)
    expect(page.locator("#comparison")).to_be_hidden()


def test_export_downloads_all_filtered_rules(page, service, open_view):
    open_view(min_confidence="100")
    with page.expect_download() as download:
        press_button(page, "Export CSV")
    with download.value.path().open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    expected_rules = get_json(service, "/v1/rules", min_confidence=1)["rules"]
    assert len(rows) > 15
    assert [row["id"] for row in rows] == [rule["id"] for rule in expected_rules]
    assert ("Crème", "'=1+1") in {(row["antecedent_label"], row["consequent"]) for row in rows}


def test_cart_explains_rules_and_pairs(page, open_view):
    open_view()
    add_to_cart(page, "JAM")
    entries = page.locator("#recommendations li")
    expect(entries).to_contain_text(
        ["teaIn 80.0% of baskets with jam", "sconeIn 40.0% of baskets with jam"]
    )
    activate(entries.last.get_by_role("button"))  # Its confidence is too low for a rule.
    page.reload()
    expect(page.get_by_role("dialog")).to_contain_text("Of the 5 baskets with jam, 2 (40%) also")
    press_button(page, "Close")
    press_button(page, "Remove jam")
    expect(entries).to_have_count(0)


def test_cart_without_recommendations_gives_reason_per_item(page, open_view):
    open_view(cart=["saffron", "newspaper"])
    add_to_cart(page, "coffee")
    expect(page.locator("#cart-note")).to_have_text(
        "No such item: coffee. saffron is in only 1 basket; a pair needs 2. No other available "
        "item outside the cart is bought with newspaper in at least 2 baskets."
    )


def test_graph_draws_strongest_prefix_and_selects_exact_item(page, service, open_view):
    open_view(min_lift="3")
    links = page.locator("#graph .link")
    expect(links.first).to_be_visible()
    pairs = get_json(service, "/v1/rules", min_lift=3, max_length=2)["rules"]
    drawn_ids = links.evaluate_all("nodes => nodes.map(node => node.dataset.key)")
    assert 5 < len(drawn_ids) < len(pairs)
    assert drawn_ids == [rule["id"] for rule in pairs[: len(drawn_ids)]]
    expect(page.locator("#graph-note")).to_contain_text(f"Left out: {len(pairs) - len(drawn_ids)} ")

    open_view(search="ham")
    expect(locate_rule_rows(page)).to_have_count(4)
    activate(page.locator("#graph-antecedents").get_by_role("button", name="ham", exact=True))
    expect(links).to_have_count(2)
    expect_rules(page, service, item="ham")
    for antecedent, consequent in ("ham", "mustard"), ("mustard", "ham"):
        link = page.get_by_role("button", name=f"{antecedent} → {consequent}:").and_(links)
        activate(link) if antecedent == "ham" else link.press("Enter")
        expect(page.locator("#explanation-title")).to_have_text(f"{antecedent}→{consequent}")
        press_button(page, "Close")


def test_scatter_opens_each_rule_of_shared_point(page, open_view):
    open_view(search="ham")
    expect(page.locator("#scatter-note")).to_have_text("4 rules at 3 points. Left out: none.")
    expect(page.locator("#scatter")).to_contain_text("Support, on a log scaleConfidence")
    points = page.locator("#scatter .point")
    activate(points.last)
    for text in "bun→hamburger meat", "hamburger meat→bun":
        activate(page.locator("#scatter-selection button", has_text=text))
        expect(page.locator("#explanation-title")).to_have_text(text)
        press_button(page, "Close")
    points.first.press("ArrowRight")
    expect(page.locator(".caption").first).to_contain_text("mustard → ham: confidence 100.0%")
    page.keyboard.press("Enter")
    expect(page.locator("#explanation-title")).to_have_text("mustard→ham")


def test_near_certain_rule_invalid_filter_and_long_names_are_shown_exactly(page, open_view):
    open_view(then="right shoe")
    expect(page.locator("#rule-rows .confidence")).to_have_text(["99.96%"])
    page.get_by_label("Confidence ≥ %").fill("150")
    expect(page.locator("#filter-error")).to_have_text("Confidence must be a number from 0 to 100.")
    expect(locate_rule_rows(page)).to_have_count(0)
    expect(page.get_by_role("button", name="Export CSV")).to_be_disabled()

    open_view(then="yeast")
    for panel in "#rule-rows", "#graph":
        for name in LONG_NAMES:
            chip = page.locator(panel).get_by_text(name)
            assert chip.evaluate("box => box.scrollWidth <= box.clientWidth && box.clientWidth > 0")


def test_dashboard_markup_in_item_renders_as_text(page, proxy, open_view):
    urls = []
    page.on("request", lambda request: urls.append(request.url))
    open_view(item=MARKUP)
    add_to_cart(page, MARKUP)
    expect(page.locator("#recommendations")).to_contain_text("קרם")
    for panel in "#cart", "#items", "#graph", "#item-chips":
        expect(page.locator(panel)).to_contain_text(MARKUP)
    activate(locate_rule_rows(page).first)
    expect(page.get_by_role("dialog")).to_contain_text("<b>12</b>")
    expect(page.get_by_role("dialog")).to_contain_text(MARKUP)
    assert page.locator("main img, dialog img, b").count() == 0
    assert page.title() == "streamer"
    assert all(url.startswith(proxy.url) and not url.endswith("/x") for url in urls)


def test_theme_follows_color_scheme_until_switched(page, open_view):
    def get_background_red():
        color = page.evaluate("getComputedStyle(document.body).backgroundColor")
        return int(re.search(r"\d+", color)[0])

    open_view()
    assert get_background_red() > 200
    page.emulate_media(color_scheme="dark")
    assert get_background_red() < 50
    press_button(page, "Switch between light and dark")
    page.reload()
    assert get_background_red() > 200
