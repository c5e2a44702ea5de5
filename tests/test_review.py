"""The page for review: what it lists, and that a real browser shows and plays it."""

import json
import os
import re
import shutil
import subprocess
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import pytest
import soundfile

from asrkit.io.audio import AudioConfig
from asrkit.review.excerpts import spectrogram
from asrkit.steps.doubtful_places import format_review
from asrkit.steps.inputs import file_input
from asrkit.steps.mirrored import Recording, Track, Turn
from asrkit.steps.recordings import Span

MARKUP = '</script><img src=x onerror="document.title=1">'
BROWSER_FLAGS = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking"
BROWSER_FLAGS += " --disable-component-update --disable-sync --mute-audio --remote-debugging-pipe"
# Presses a word, and then the spectrogram.
PLAY = """(async () => {
  const until = async (test) => { while (!test()) await new Promise((wake) => setTimeout(wake, 20)); };
  await until(() => document.readyState === "complete" && document.querySelector("audio")?.readyState);
  const sound = document.querySelector("audio"), start = AudioBufferSourceNode.prototype.start;
  let part;
  AudioBufferSourceNode.prototype.start = function (when, from, length) {
    const samples = this.buffer.getChannelData(0), rate = this.buffer.sampleRate;
    const peak = (a, b) => Math.max(...samples.subarray(a * rate, b * rate));
    this.addEventListener("ended", () => (part = [from, length, peak(0, from - 0.05), peak(from, from + length)]));
    start.call(this, when, from, length);
  };
  document.querySelector(".words .doubtful").click();
  await until(() => part);
  document.querySelector(".spectrogram").click();
  await until(() => sound.currentTime > 0.1);
  return {
    part,
    seconds: sound.duration,
    overflow: document.documentElement.scrollWidth - document.documentElement.clientWidth,
    images: [...document.images].map((image) => image.naturalWidth > 0),
    fetched: performance.getEntriesByType("resource").length,
    title: document.title,
    headings: [...document.querySelectorAll("h3")].map((heading) => heading.textContent),
  };
})()"""


def recording_of(path, words, name="take", **fields):
    given = file_input(path)
    result = replace(given.result(), seconds=10.0, words=tuple(words), phones=tuple(words), **fields)
    return Recording(name, [Track("", [Turn(given, result)])])


@pytest.fixture
def audio(tmp_path):
    """Stereo at 44.1 kHz, with a tone from 5 to 5.25 s on the second channel."""
    samples = np.zeros((441000, 2))
    samples[220500:231525, 1] = 0.1 * np.sin(2 * np.pi * 1000 * np.arange(11025) / 44100)
    soundfile.write(tmp_path / "a.wav", samples, 44100)
    return tmp_path / "a.wav"


def test_a_tone_is_dark_at_its_time_and_frequency():
    time = np.arange(16000) / 16000
    pixels = spectrogram(1e4 * np.sin(2 * np.pi * 1750 * time) * (time > 0.5), 16000, 7000)
    rows, columns = pixels.shape
    assert pixels[:, 3 * columns // 4].argmin() / rows == pytest.approx(0.75, abs=0.02)
    assert pixels[:, : int(0.49 * columns)].min() == 255


def test_the_worst_come_first_and_the_page_stays_small(audio):
    def words(level):
        return [Span(f"{level}/{n}", n, n + 0.4, None, -level - n / 100) for n in range(10)]

    recordings = [recording_of(audio, words(level), str(level)) for level in range(1000)]
    page = format_review(recordings, 0, AudioConfig())
    headings = re.findall("<h3><bdi>(.*?)<", page)
    assert headings[:4] == ["999/9", "999/8", "999/7", "998/9"]
    assert len(headings) == page.count("<audio controls") == 30 and len(page) < 3e6


def test_a_place_whose_audio_has_gone_is_listed_without_it(tmp_path):
    page = format_review([recording_of(tmp_path / "gone.wav", [Span("word", 1, 2, None, -3)])], 0, AudioConfig())
    assert "<bdi>word</bdi>" in page and "<audio controls" not in page


@contextmanager
def chromium(profile):
    """A function that sends a DevTools command, over the pipes that Chromium expects at descriptors 3 and 4."""
    browser = shutil.which("chromium") or shutil.which("chromium-browser")
    if not browser:
        pytest.skip("chromium is not on the path")
    command = [browser, *BROWSER_FLAGS.split(), f"--user-data-dir={profile}"]
    if os.geteuid() == 0:
        command.append("--no-sandbox")  # Chromium will not start as root without it.
    script = 'exec "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1'
    with subprocess.Popen(
        ["sh", "-c", script, "sh", *command], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as process:

        def send(method, session=None, **parameters):
            message = {"id": 1, "method": method, "params": parameters} | ({"sessionId": session} if session else {})
            process.stdin.write(json.dumps(message).encode() + b"\0")
            process.stdin.flush()
            while "id" not in (reply := json.loads(b"".join(iter(lambda: process.stdout.read(1) or b"\0", b"\0")))):
                pass
            return reply["result"]

        yield send  # Closing the pipes ends Chromium.


def test_a_browser_plays_the_sounds_at_a_phones_width(audio, tmp_path):
    words = [Span("fine", 1, 1.5, None, -0.5), Span(MARKUP, 5, 5.25, None, -8)]
    recording = recording_of(audio, words, MARKUP, channel=1, untranscribed=(Span("", 6, 10),))
    failed = recording_of(audio, [], error=MARKUP * 5)
    (tmp_path / "review.html").write_text(format_review([recording, failed], 0, AudioConfig()), encoding="utf-8")
    with chromium(tmp_path / "profile") as send:
        target = send("Target.createTarget", url="about:blank")
        session = send("Target.attachToTarget", flatten=True, **target)["sessionId"]
        send("Emulation.setDeviceMetricsOverride", session, width=320, height=640, deviceScaleFactor=1, mobile=True)
        send("Page.navigate", session, url=(tmp_path / "review.html").as_uri())
        expression = f"Promise.race([{PLAY}, new Promise((wake) => setTimeout(wake, 60000, 'nothing played'))])"
        options = {"awaitPromise": True, "returnByValue": True, "userGesture": True}
        seen = send("Runtime.evaluate", session, expression=expression, **options)["result"]["value"]
    assert seen == {
        "part": pytest.approx([0.5, 0.25, 0, 0.8], abs=0.05),
        "seconds": pytest.approx(1.25, abs=0.01),
        "overflow": 0,
        "images": [True] * 3,
        "fetched": 0,
        "title": "Alignment review",
        "headings": [MARKUP, "fine", "4.0 s without text"],
    }
