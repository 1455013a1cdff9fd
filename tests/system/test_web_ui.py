"""The web UI in Chromium, against real servers."""

import re

import jiwer
import pytest
from playwright.sync_api import expect

from support.browser import browser as browser
from support.browser import choose_file, download_file, drop_file, get_button
from support.browser import open_page as open_page
from support.gateways import KEY, convert_audio, create_delay_server
from support.gateways import gateway_server as gateway_server
from support.gateways import restricted_server as restricted_server
from support.speech import RECORDINGS, SAMPLE, SAMPLE_TEXT, generate_noise, split_words, write_wav

COUNT_COLORS = """canvas =>
    new Set(new Uint32Array(canvas.getContext('2d').getImageData(0, 0, 999, 80).data.buffer)).size"""


def matches_sample_text(text):
    """The browser's capture varies between runs, which can delete a short word."""
    return jiwer.wer(" ".join(split_words(SAMPLE_TEXT)), " ".join(split_words(text))) < 0.12


def test_microphone_gives_partials_and_a_final_and_is_rerun_in_another_profile(gateway_server, open_page):
    page = open_page(gateway_server)
    get_button(page, "Speak").click()
    expect(page.locator("#partial")).to_contain_text(re.compile(r"\w"))
    expect(page.locator("#finals")).to_contain_text("west")
    get_button(page, "Stop").click()
    assert matches_sample_text(download_file(page, "text")[1])
    expect(page.locator("#finals li").first).to_have_text(re.compile(r"0:0\d\.\d – 0:\d\d\.\d.*The.*\d+% confidence"))
    assert (
        min(page.locator(canvas).evaluate(COUNT_COLORS) for canvas in ("#input-spectrogram", "#decoded-spectrogram"))
        > 50
    )

    page.get_by_role("radio", name="mel-2400").check()
    expect(page.locator("#runs th")).to_have_text(["es201108", "mel-2400"])
    bit_rates = [int(row.locator("td").first.inner_text().replace(",", "")) for row in page.locator("#runs tr").all()]
    assert bit_rates == pytest.approx([4800, 2400], rel=0.02)
    assert matches_sample_text(download_file(page, "text")[1])


def test_dropped_file_gives_text_and_subtitles_and_its_name_is_escaped(gateway_server, open_page, tmp_path):
    page = open_page(gateway_server)
    drop_file(page, "<img src=x>.m4a", convert_audio(tmp_path / "a.m4a").read_bytes())
    expect(page.get_by_role("status")).to_have_text("<img src=x>.m4a, 0:05.7")
    expect(page.locator("#finals p")).to_have_text(SAMPLE_TEXT)
    srt_name, srt = download_file(page, "SRT")
    _, vtt = download_file(page, "VTT")
    assert srt_name.endswith(".srt") and srt.startswith("1\n00:00:00,") and vtt.startswith("WEBVTT\n\n00:00:00.")
    assert page.locator("main img").count() == 0


def test_keyboard_navigation_in_a_narrow_viewport(gateway_server, open_page):
    page = open_page(gateway_server, viewport={"width": 320, "height": 640}, color_scheme="dark")
    expect(get_button(page, "Speak")).to_be_visible()
    page.keyboard.press("Tab")
    page.keyboard.press("Tab")
    expect(get_button(page, "Choose a file")).to_be_focused()
    choose_file(page, RECORDINGS[-1].path)
    expect(page.locator("#runs th")).to_have_text(["es201108"])
    for key in ("Tab", "Tab", "ArrowLeft", "ArrowLeft"):
        page.keyboard.press(key)
    expect(page.locator("#runs th").first).to_have_text("pcm")
    expect(page.locator("#finals p")).to_have_text(RECORDINGS[-1].text)
    assert page.evaluate("document.documentElement.scrollWidth") == 320


def test_comparison_marks_differences_and_escapes_text(restricted_server, open_page):
    page = open_page(restricted_server)
    texts = {"pcm": "Turn on the lights, now.", "mel-1200": "turn <b>off</b> the lights"}
    results = [
        {"profile": name, "duration": 1, "payload_bytes": 9 - index, "downloads": {"text": text}}
        for index, (name, text) in enumerate(texts.items())
    ]
    page.evaluate("async (results) => (await import('./page/comparison.js')).renderComparison(results)", results)
    expect(page.locator("#runs mark")).to_have_text(["<b>off</b>", "_"])


def test_invalid_file_silence_and_denied_microphone_permission_are_reported(gateway_server, open_page, tmp_path):
    page = open_page(gateway_server, permissions=[])
    drop_file(page, "notes.wav", b"some notes\n" * 100)
    expect(page.get_by_role("alert")).to_contain_text("Not an audio file")
    choose_file(page, write_wav(tmp_path / "silence.wav", generate_noise(2, 0)))
    expect(page.locator("#runs .number").last).to_have_text("1,188")
    expect(page.get_by_role("status")).to_have_text("No speech was recognized.")
    expect(page.locator("#downloads")).to_be_hidden()
    expect(page.get_by_role("alert")).to_be_hidden()
    get_button(page, "Speak").click()
    expect(page.get_by_role("alert")).to_contain_text("may not use the microphone")


def test_key_is_requested_and_only_supported_profiles_are_listed(restricted_server, open_page):
    page = open_page(restricted_server)
    key = page.get_by_label("API key")
    key.fill("incorrect")
    key.press("Enter")
    expect(page.get_by_role("alert")).to_have_text("The API key is wrong.")
    key.fill(KEY)
    key.press("Enter")
    expect(page.locator(".profile b")).to_have_text(["pcm", "es201108-float", "es201108", "mel-1200"])
    drop_file(page, "large.wav", bytes(1 << 20) + b"x")
    expect(page.get_by_role("alert")).to_contain_text("larger than 1 MB")
    choose_file(page, SAMPLE)
    expect(page.locator("#runs tr")).to_contain_text("word")
    get_button(page, "Speak").click()
    expect(get_button(page, "Stop")).to_be_visible()
    expect(page.locator("#finals")).to_contain_text("word")


def test_recording_is_retained_after_a_disconnect(open_page, tmp_path):
    with create_delay_server(tmp_path) as server:
        page = open_page(server)
        get_button(page, "Speak").click()
        expect(page.locator("#finals")).to_contain_text("word")
        server.kill()
        expect(page.get_by_role("alert")).to_contain_text("connection to the server was lost")
        expect(page.get_by_role("status")).to_contain_text("only a part of the text")
        server.start()
        get_button(page, "Try again").click()
        expect(page.locator("#runs tr")).to_contain_text("word")
