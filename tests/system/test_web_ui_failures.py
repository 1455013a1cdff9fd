"""The web UI when the server is down, restarting, frozen or slow, or starts to require a key."""

import json
import signal
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect
from websockets.sync.client import connect

from support.browser import browser as browser
from support.browser import choose_file, drop_file, get_button
from support.browser import open_page as open_page
from support.browser import stub_server as stub_server
from support.gateways import KEY
from support.gateways import restricted_server as restricted_server
from support.servers import wait_until
from support.speech import SAMPLE, generate_noise, write_wav
from support.stub_model import create_stub_server

RETRY_INTERVAL_MS = 2000
STALL_TIMEOUT_MS = 10_000
DISCONNECT_TIMEOUT_MS = 60_000


@pytest.fixture
def page(stub_server, open_page):
    page = open_page(stub_server, before_load=lambda page: page.clock.install())
    expect(get_button(page, "Speak")).to_be_visible()
    return page


@contextmanager
def freeze_server(server):
    server.process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        server.process.send_signal(signal.SIGCONT)


def start_run(page, source):
    if source == "file":
        choose_file(page, SAMPLE)
    else:
        get_button(page, "Speak").click()


def advance_until_alert(page, milliseconds, expected_text):
    """A message that was in flight when the server froze restarts the timeout, so one step may not suffice."""
    alert = page.get_by_role("alert").filter(has_text=expected_text)
    for _ in range(20):
        page.clock.fast_forward(milliseconds)
        if alert.is_visible():
            break
        page.wait_for_timeout(50)
    assert alert.is_visible()


@pytest.mark.parametrize("failing_request", ["hello", "worklet"])
def test_speak_reports_an_unreachable_server_and_keeps_the_transcript(page, failing_request):
    choose_file(page, SAMPLE)
    expect(page.locator("#downloads")).to_be_visible()
    if failing_request == "worklet":  # Playwright cannot intercept a worklet's request
        page.evaluate("() => { Worklet.prototype.addModule = () => Promise.reject(new DOMException()) }")
    else:
        page.route("**/page/hello", lambda route: route.abort("connectionrefused"))
    get_button(page, "Speak").click()
    expect(page.get_by_role("alert")).to_have_text("The server cannot be reached.")
    expect(page.get_by_role("status")).to_have_text("sample.wav, 0:05.7")


def test_page_load_retries_through_every_stage_of_a_restart(stub_server, open_page):
    starting_error = {"error": {"message": "the server is still starting", "code": "unavailable"}}
    stages = {
        "The server cannot be reached": lambda route: route.abort("connectionrefused"),
        "The server answered with status 502": lambda route: route.fulfill(
            status=502, content_type="text/html", body="<h1>Bad Gateway</h1>"
        ),
        "The server answered with status 404": lambda route: route.fulfill(status=404, json={}),
        "The server is still starting": lambda route: route.fulfill(status=503, json=starting_error),
    }
    handlers = list(stages.values())

    def intercept_requests(page):
        page.clock.install()
        page.route("**/page/hello", lambda route: handlers[0](route) if handlers else route.continue_())

    page = open_page(stub_server, before_load=intercept_requests)
    for expected_error in stages:
        expect(page.get_by_role("alert")).to_have_text(f"{expected_error}; trying again.")
        handlers.pop(0)
        page.clock.fast_forward(RETRY_INTERVAL_MS)
    expect(get_button(page, "Speak")).to_be_visible()
    expect(page.get_by_role("alert")).to_be_hidden()


@pytest.mark.parametrize("file_name", ["runs.js", "style.css"])
def test_page_reloads_if_a_static_file_failed_to_load(stub_server, open_page, file_name):
    def fail_once(page):
        page.clock.install()
        page.route(f"**/{file_name}", lambda route: route.abort("connectionrefused"), times=1)

    page = open_page(stub_server, before_load=fail_once)
    page.clock.fast_forward(RETRY_INTERVAL_MS)
    expect(get_button(page, "Speak")).to_have_css("font-weight", "600")


def test_frozen_server_is_reported_while_recording_and_the_run_resumes(page, stub_server):
    get_button(page, "Speak").click()
    expect(page.locator("#time-range")).to_contain_text("0:00.0")
    with freeze_server(stub_server):
        advance_until_alert(page, STALL_TIMEOUT_MS, "The server is not responding; recording continues.")
        expect(page.get_by_role("status")).to_have_text("Waiting for the server…")
    expect(page.get_by_role("status")).to_have_text("Listening…")
    expect(page.get_by_role("alert")).to_be_hidden()


@pytest.mark.parametrize("ending", ["cancel", "stop_then_cancel", "timeout"])
def test_recording_ends_and_is_retained_when_the_server_is_frozen(page, stub_server, ending):
    get_button(page, "Speak").click()
    expect(page.locator("#time-range")).to_contain_text("0:00.0")
    with freeze_server(stub_server):
        advance_until_alert(page, STALL_TIMEOUT_MS, "not responding")
        if ending == "stop_then_cancel":
            get_button(page, "Stop").click()
            expect(get_button(page, "Speak")).to_be_visible()
        if ending == "timeout":
            advance_until_alert(page, DISCONNECT_TIMEOUT_MS, "The server is not responding.")
        else:
            get_button(page, "Cancel").click()
            expect(page.get_by_role("alert")).to_be_hidden()
        expect(page.get_by_role("status")).to_contain_text("Stopped")
    get_button(page, "Try again").click()
    expect(page.locator("#runs th")).to_have_text(["es201108"])


@pytest.mark.parametrize("source", ["file", "microphone"])
def test_starting_with_a_frozen_server_can_be_cancelled_and_times_out(page, stub_server, source):
    with freeze_server(stub_server):
        start_run(page, source)
        get_button(page, "Cancel").click()
        expect(get_button(page, "Cancel")).to_be_hidden()
        start_run(page, source)
        expect(get_button(page, "Cancel")).to_be_visible()
        advance_until_alert(page, STALL_TIMEOUT_MS, "The server is not responding.")
        expect(get_button(page, "Cancel")).to_be_hidden()


def test_slow_server_sends_keepalives_and_a_freeze_during_a_file_is_reported(open_page, tmp_path):
    with create_stub_server(tmp_path, rtfx=0.001) as server:
        with connect(f"{server.get_url('ws')}/page/live", proxy=None) as socket:
            socket.send(json.dumps({"rate": 48000, "profile": "pcm"}))
            page = open_page(server, before_load=lambda page: page.clock.install())
            page.evaluate("""() => {
                const { send } = XMLHttpRequest.prototype;
                XMLHttpRequest.prototype.send = function (body) { send.call((window.lastRequest = this), body) };
            }""")
            choose_file(page, SAMPLE)
            expect(page.locator("#time-range")).to_contain_text("0:00.0")
            assert json.loads(socket.recv(60)) == {"type": "keepalive"}
        wait_until(lambda: page.evaluate("lastRequest.responseText").endswith("\n\n:\n\n"))
        with freeze_server(server):
            advance_until_alert(page, STALL_TIMEOUT_MS, "The server is not responding.")
            expect(page.get_by_role("status")).to_have_text("Waiting for the server…")
            get_button(page, "Cancel").click()
            expect(page.get_by_role("status")).to_have_text("Stopped.")


@pytest.mark.parametrize("source", ["file", "microphone"])
def test_newly_required_key_shows_the_key_field(restricted_server, open_page, source):
    def accept_first_request(page):
        """The page loads as it would before the server is restarted with a key."""
        headers = {"authorization": f"Bearer {KEY}"}
        page.route("**/page/hello", lambda route: route.continue_(headers=route.request.headers | headers), times=1)

    page = open_page(restricted_server, before_load=accept_first_request)
    start_run(page, source)
    expect(page.get_by_label("API key")).to_be_focused()
    assert "MELWIRE_API_KEY" not in page.locator("body").inner_text()
    page.keyboard.type(f"{KEY}\n")
    expect(page.get_by_label("API key")).to_be_hidden()
    if source == "microphone":
        get_button(page, "Speak").click()
    expect(page.locator("#finals")).to_contain_text("word")


@pytest.mark.parametrize("has_header", [False, True])
def test_empty_file_is_an_error_without_downloads(page, tmp_path, has_header):
    content = write_wav(tmp_path / "empty.wav", generate_noise(0)).read_bytes() if has_header else b""
    drop_file(page, "empty.wav", content)
    expect(page.get_by_role("alert")).to_have_text("The file is empty: it contains no audio.")
    expect(page.locator("#downloads")).to_be_hidden()
    expect(page.locator("#comparison")).to_be_hidden()
