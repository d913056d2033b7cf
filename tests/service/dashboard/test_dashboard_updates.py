"""The dashboard while the window changes, the service fails or a token is needed."""

import json
import os
import re
import signal
import subprocess

import pytest
from playwright.sync_api import expect

from tests.support.dashboard_page import (
    activate,
    add_to_cart,
    expect_connection,
    locate_rule_rows,
    press_button,
    submit_text,
)
from tests.support.http_service import FULL_TOKEN, READ_TOKEN, make_insert_events, make_pair_events
from tests.support.prefix_proxy import PrefixProxy
from tests.support.processes import ServiceProcess

MAX_BASKET_LENGTH = 20
EVENTS = [*make_pair_events("x", 3), *make_pair_events("y", 3)]


@pytest.fixture(scope="module")
def shared_service(tmp_path_factory, browser):
    tokens = {"STREAMER_TOKEN": FULL_TOKEN, "STREAMER_READ_TOKEN": READ_TOKEN}
    flags = "--min-count", 2, "--ignore-baskets-over", MAX_BASKET_LENGTH, "--max-itemsets", 5000
    with ServiceProcess(
        tmp_path_factory.mktemp("dashboard") / "state", *flags, env=tokens
    ) as service:
        service.http.headers["Authorization"] = f"Bearer {FULL_TOKEN}"
        yield service


@pytest.fixture
def service(shared_service):
    """The shared service, whose window is emptied after the test."""
    basket_ids = {f"o-{number}" for number in range(1, 8)}  # The ids of the welcome page.

    def record_basket_ids(request):
        if request.method == "POST":
            basket_ids.update(event["id"] for event in json.loads(request.content) if "id" in event)

    shared_service.http.event_hooks = {"request": [record_basket_ids]}
    yield shared_service
    shared_service.post_events([{"op": "delete", "id": basket_id} for basket_id in basket_ids])


@pytest.fixture
def proxy(service):
    with PrefixProxy(service) as proxy:
        yield proxy


@pytest.fixture
def sign_in(page, proxy):
    def open_dashboard(query="", token=FULL_TOKEN):
        page.goto(f"{proxy.url}?{query}")
        submit_text(page, "Token", token)
        expect_connection(page, "Live")

    return open_dashboard


def make_delete_events(events):
    return [{"op": "delete", "id": event["id"]} for event in events]


def test_welcome_command_makes_cart_recommend_jam(page, sign_in):
    sign_in()
    command = page.locator("#curl-example").inner_text()
    environment = {"STREAMER_TOKEN": FULL_TOKEN, "PATH": os.environ["PATH"]}
    subprocess.run(command, shell=True, check=True, env=environment, capture_output=True)
    expect(page.locator("#window")).to_have_text("7")
    add_to_cart(page, "tea")
    expect(page.locator("#recommendations li")).to_have_text(
        ["jamIn 100.0% of baskets with tea, against 71.4% of all"]
    )


def test_read_token_notes_hidden_results_and_signs_out(page, service, proxy):
    service.post_events([*EVENTS, {"id": "rare", "items": ["saffron"]}])
    page.goto(f"{proxy.url}?cart=saffron")
    submit_text(page, "Token", "wrong")
    expect(page.get_by_text("That token was rejected.")).to_be_visible()
    submit_text(page, "Token", READ_TOKEN)
    expect(page.locator("#cart-note")).to_contain_text("or the token hides it: saffron")
    expect(page.locator("#cart-note")).to_contain_text("This token hides some results")
    with page.expect_download():
        press_button(page, "Export CSV")
    assert READ_TOKEN not in page.url
    press_button(page, "Sign out")
    expect(page.get_by_label("Token")).to_be_visible()
    expect(page.get_by_text("That token was rejected.")).to_be_hidden()
    assert page.evaluate("sessionStorage.length") == 0
    assert "x-a" not in page.content()


def test_sign_in_during_outage_while_paused_recovers(page, service, proxy):
    service.post_events(EVENTS)
    page.goto(proxy.url)
    expect_connection(page, "Locked")
    press_button(page, "Pause")
    expect(page.get_by_label("Token")).to_be_visible()
    proxy.failing_path = "v1/"
    submit_text(page, "Token", FULL_TOKEN)
    expect(page.locator("#notices")).to_contain_text("The service does not respond (HTTP 502).")
    proxy.failing_path = None
    expect(locate_rule_rows(page)).to_have_count(4)
    expect_connection(page, "Paused")


def test_outage_clears_changed_cart_and_retry_recovers(page, service, proxy, sign_in):
    service.post_events(EVENTS)
    sign_in("cart=x-a")
    entries = page.locator("#recommendations li")
    expect(entries).to_have_count(1)
    proxy.failing_path = "v1/"
    add_to_cart(page, "y-a")
    expect(page.locator("#cart-note")).to_contain_text("until the service responds")
    expect(entries).to_have_count(0)

    proxy.failing_path, proxy.hanging_path = None, "v1/recommend"
    expect(page.locator("#notices")).to_contain_text("not responding yet", timeout=10_000)
    proxy.hanging_path = None
    press_button(page, "Retry now")
    expect(entries).to_have_count(2, timeout=10_000)


def test_stopped_service_is_reported_before_request_timeout(page, service, sign_in):
    sign_in()
    service.send_signal(signal.SIGSTOP)
    try:
        expect(page.get_by_role("button", name="Retry now")).to_be_visible(timeout=10_000)
        expect_connection(page, "Reconnecting")
    finally:
        service.send_signal(signal.SIGCONT)
    expect_connection(page, "Live")
    expect(page.locator("#notices")).to_be_hidden()


def test_action_while_paused_moves_all_panels_to_one_update(page, service, sign_in):
    service.post_events(EVENTS)
    sign_in()
    press_button(page, "Pause")
    service.post_events(make_pair_events("z"))
    page.get_by_label("Sort by").select_option("count")
    expect(locate_rule_rows(page)).to_have_count(6)
    assert page.locator("#rule-count").inner_text() == "6"
    assert page.locator("#scatter-note").inner_text().startswith("6 rules")
    assert page.locator("#graph .link").count() == 6
    expect_connection(page, "Paused")
    service.post_events(make_pair_events("w"))
    press_button(page, "Resume")
    expect(locate_rule_rows(page)).to_have_count(8)


def test_open_rule_follows_updates_and_restores_focus(page, service, sign_in):
    service.post_events(EVENTS)
    sign_in()
    button = locate_rule_rows(page).filter(has_text="x-a→x-b").get_by_role("button")
    button.press("Enter")
    dialog = page.get_by_role("dialog")
    expect(dialog).to_contain_text("Baskets that support it")
    label_event = {"op": "upsert_item", "item": "y-a", "label": "<b>Yam</b>"}
    service.post_events([{"id": "other", "items": ["x-a"]}, label_event])
    expect(dialog).to_contain_text("3 (75%)")
    expect(page.locator(".history-line")).to_have_attribute(
        "d", re.compile(r"(H[\d.]+V[\d.]+){2}$")
    )
    expect(page.locator("#rule-rows")).to_contain_text("<b>Yam</b>→y-b")
    page.keyboard.press("Escape")
    expect(button).to_be_focused()

    activate(button)
    service.post_events([*make_delete_events(EVENTS[:3]), {"op": "delete_item", "item": "y-a"}])
    expect(dialog).to_have_text("x-a→x-bClose No longer holds.")
    expect(page.locator("#rule-rows")).to_contain_text("y-a→y-b")


def test_lost_rules_and_ignored_baskets_show_totals(page, service, sign_in):
    events = [event for index in range(11) for event in make_pair_events(f"pair{index}")]
    service.post_events(events)
    sign_in()
    long_basket = {"id": "long", "items": list(range(MAX_BASKET_LENGTH + 1))}
    service.post_events([*make_delete_events(events), long_basket])
    expect(page.locator("#lost-note")).to_contain_text("22 rules at once")
    expect(page.locator("#window-note")).to_contain_text("1 more ignored for length")
    expect(page.locator("#notices")).to_contain_text("Every basket (1) has more items than")


@pytest.mark.parametrize("browser_context", ["desktop"], indirect=True)
def test_100_000_rules_keep_page_size_bounded(page, service, sign_in):
    service.post_events(make_insert_events({f"large-{index}": list(range(11)) for index in (1, 2)}))
    sizes = []
    page.on("response", lambda response: sizes.append(int(response.headers["content-length"])))
    sign_in(token=READ_TOKEN)
    rule_count = 3**11 - 2**12 + 1
    expect(page.locator("#rule-pages .page-range")).to_have_text(f"1–15 of {rule_count:,}")
    expect(page.locator("#scatter-note")).to_contain_text(f"Left out: {rule_count - 1000:,}")
    activate(locate_rule_rows(page).first)
    expect(page.get_by_role("dialog")).to_contain_text("Measures")
    expect(page.get_by_role("dialog")).not_to_contain_text("Baskets that support it")
    assert page.locator("*").count() < 4000
    assert max(sizes) < 500_000


@pytest.mark.parametrize("browser_context", ["desktop"], indirect=True)
def test_dashboard_follows_restart_and_budget_without_reload(page, service, sign_in):
    sign_in()
    page.evaluate("window.isOriginalPage = true")
    service.kill()
    expect_connection(page, "Reconnecting")
    service.start()
    service.post_events(EVENTS)
    service.post_events(make_insert_events({f"large-{index}": list(range(20)) for index in (1, 2)}))
    expect(page.locator("#notices")).to_contain_text("Limited")
    expect(page.locator("#threshold-note")).to_contain_text("limited")
    expect(locate_rule_rows(page)).to_have_count(4)
    assert page.evaluate("window.isOriginalPage")
