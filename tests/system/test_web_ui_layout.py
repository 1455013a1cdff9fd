"""The web UI on small screens, by touch and by keyboard. The tests supply the results of /page/live."""

import json

import pytest
from playwright.sync_api import expect

from support.browser import browser as browser
from support.browser import get_button
from support.browser import open_page as open_page
from support.browser import stub_server as stub_server
from support.servers import wait_until

SENTENCE = "Heavy snow is expected on the northern ridge before the evening"


class LiveRun:
    """A page that is recording, with a mock in place of its WebSocket's server."""

    def __init__(self, open_page, server, width=390, height=720):
        self._sockets = []
        self.page = open_page(
            server,
            before_load=lambda page: page.route_web_socket("**/page/live", lambda route: self._sockets.append(route)),
            viewport={"width": width, "height": height},
            has_touch=True,
        )
        get_button(self.page, "Speak").click()
        wait_until(lambda: get_button(self.page, "Stop").is_visible() and self._sockets)

    def send_message(self, **message):
        self._sockets[0].send(json.dumps(message))

    def send_final(self, start, text=SENTENCE, **word_fields):
        """Word `n` lasts from `start + n` for 0.5 s. The second word has a low confidence."""
        words = [
            {"word": word, "start": start + index, "end": start + index + 0.5, "confidence": 0.4 if index == 1 else 0.9}
            for index, word in enumerate(text.split())
        ]
        words = [word | word_fields for word in words]
        self.send_message(type="final", start=start, end=words[-1]["end"], words=words)

    def send_partial(self, text):
        self.send_message(type="partial", text=text)
        expect(self.page.locator("#partial")).to_have_text(text)


@pytest.mark.parametrize(("width", "height"), [(390, 720), (720, 390)])
def test_status_and_the_end_of_live_text_stay_in_the_viewport(stub_server, open_page, width, height):
    run = LiveRun(open_page, stub_server, width, height)
    for index in range(12):
        run.send_final(20 * index)
    run.send_partial(SENTENCE)
    expect(run.page.get_by_role("status")).to_be_in_viewport(ratio=1)
    expect(run.page.locator("#partial")).to_be_in_viewport(ratio=0.98)
    if (width, height) == (390, 720):
        assert run.page.evaluate("scrollY") == 0

    get_button(run.page, "Stop").click()
    expect(run.page.get_by_role("status")).to_have_text("Finishing…")
    run.send_final(240, f"{SENTENCE} {SENTENCE} end")
    expect(run.page.get_by_text("end", exact=True)).to_be_in_viewport(ratio=1)


@pytest.mark.parametrize(("scroller", "position"), [("lines", 0), ("document.documentElement", 10_000)])
def test_live_text_does_not_scroll_after_the_user_scrolls_away(stub_server, open_page, scroller, position):
    run = LiveRun(open_page, stub_server, height=300)
    for index in range(6):
        run.send_final(20 * index)
    run.send_partial("before")
    expected_scroll_top = run.page.evaluate(f"{scroller}.scrollTop = {position}, {scroller}.scrollTop")
    run.send_final(120)
    run.send_partial("after")
    assert run.page.evaluate(f"{scroller}.scrollTop") == expected_scroll_top


def test_word_times_are_shown_by_touch_and_keyboard_and_the_underline_has_a_legend(stub_server, open_page):
    run = LiveRun(open_page, stub_server)
    page = run.page
    details = page.locator("#word-details")
    run.send_final(1, "<i>heavy</i> snow today")
    run.send_final(61, "wind")
    page.get_by_text("snow", exact=True).tap()
    expect(details).to_have_text("snow 0:02.0 – 0:02.5, 40% confidence")
    expect(details).to_be_in_viewport(ratio=1)
    expect(page.locator(".low-confidence")).to_have_text(["snow", "Underlined"])
    expect(page.get_by_text("Underlined: under 60% confidence")).to_be_visible()

    get_button(page, "Cancel").focus()
    for keys, expected_details in [
        (["Tab", "Tab"], "<i>heavy</i> 0:01.0 – 0:01.5, 90% confidence"),
        (["ArrowRight"] * 3, "wind 1:01.0 – 1:01.5, 90% confidence"),
        (["ArrowLeft"], "today 0:03.0 – 0:03.5, 90% confidence"),
    ]:
        for key in keys:
            page.keyboard.press(key)
        expect(details).to_have_text(expected_details)


def test_finals_of_separate_channels_are_labelled_and_ordered_by_time(stub_server, open_page):
    run = LiveRun(open_page, stub_server)
    run.send_final(0, "hello", channel=0)
    run.send_final(9, "goodbye", channel=0)
    run.send_final(4, "hi", channel=1)
    expect(run.page.locator("#finals p")).to_have_text(["Channel 0 hello", "Channel 1 hi", "Channel 0 goodbye"])


@pytest.mark.parametrize("width", [320, 360])
def test_comparison_table_fits_a_narrow_viewport(stub_server, open_page, width):
    page = open_page(stub_server, viewport={"width": width, "height": 720})
    expect(get_button(page, "Speak")).to_be_visible()
    results = [
        {"profile": name, "duration": 14400, "payload_bytes": bit_rate * 1800, "downloads": {"text": "w" * 80}}
        for name, bit_rate in [("pcm", 256_000), ("es201108-float", 44_800)]
    ]
    page.evaluate("async (results) => (await import('./page/comparison.js')).renderComparison(results)", results)
    card = page.locator("#comparison").bounding_box()
    cells = page.locator("#runs th, #runs td")
    assert cells.evaluate_all("cells => cells.every((cell) => cell.scrollWidth <= cell.clientWidth)")
    right_edges = cells.evaluate_all("cells => cells.map((cell) => cell.getBoundingClientRect().right)")
    assert max(right_edges) < card["x"] + card["width"]
    assert page.evaluate("document.documentElement.scrollWidth") == width
