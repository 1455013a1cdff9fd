"""Headless Chromium for the web UI's tests. Its fake microphone plays the sample."""

import base64

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright

from support.requirements import require_program
from support.speech import generate_noise, read_samples, write_wav
from support.stub_model import create_stub_server

OFFLINE_FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    # The leading noise covers the delay between the start of playback and the start of capture.
    speech = write_wav(
        tmp_path_factory.mktemp("page") / "a.wav",
        np.concatenate([generate_noise(1.5), read_samples(), generate_noise(60)]),
    )
    microphone_flags = ["--use-fake-device-for-media-stream", f"--use-file-for-fake-audio-capture={speech}%noloop"]
    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=require_program("chromium"), args=[*OFFLINE_FLAGS, *microphone_flags]
        )


@pytest.fixture(scope="module")
def stub_server(tmp_path_factory):
    with create_stub_server(tmp_path_factory.mktemp("stub")) as server:
        yield server


@pytest.fixture
def open_page(browser):
    contexts = []
    errors = []

    def open_url(server, before_load=None, **options):
        contexts.append(browser.new_context(**{"permissions": ["microphone"], **options}))
        page = contexts[-1].new_page()
        page.on("pageerror", errors.append)
        page.on("console", lambda entry: "Content Security Policy" in entry.text and errors.append(entry.text))
        page.on(
            "request",
            lambda request: request.url.removeprefix("blob:").startswith(server.http_url) or errors.append(request),
        )
        if before_load:
            before_load(page)
        page.goto(server.http_url)
        return page

    yield open_url
    for context in contexts:
        context.close()
    assert not errors


def get_button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def choose_file(page, file):
    expect(get_button(page, "Choose a file")).to_be_visible()
    with page.expect_file_chooser() as chooser:
        get_button(page, "Choose a file").press("Enter")
    chooser.value.set_files(file)


def drop_file(page, name, content):
    script = """([name, content]) => {
        const dataTransfer = new DataTransfer();
        dataTransfer.items.add(new File([Uint8Array.from(atob(content), (char) => char.charCodeAt(0))], name));
        document.body.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true, cancelable: true }));
    }"""
    expect(get_button(page, "Speak")).to_be_visible()
    page.evaluate(script, [name, base64.b64encode(content).decode()])


def download_file(page, name):
    with page.expect_download() as download:
        page.get_by_role("link", name=name).click()
    return download.value.suggested_filename, download.value.path().read_text()
