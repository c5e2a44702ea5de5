import base64
import html
import json
import os
import re
import shutil
import subprocess
import sys
import warnings

import numpy as np
import pytest
from matplotlib.figure import Figure

from asrkit.errors import AsrkitError
from asrkit.report import SystemRun, build_results, phone_pairs, summary_table, write_report
from asrkit.report.plots import _accuracy_by_enrolment, _accuracy_by_system
from asrkit.report.wording import verdicts

ODD_WORDS = ["<b>", "$x$", "a|b", "نعم", "日本語", "w" * 200]
ODD_SYSTEM = r"<b>$\x$|日本語"
SPEAKERS = {f"<b>{speaker}|{index}": f"<b>$s$|{speaker}" for speaker in range(12) for index in range(10)}
REFERENCES = {utterance: [*ODD_WORDS, "plain"] for utterance in SPEAKERS}
RUN = {
    "recipe": "<b>demo",
    "description": "Made-up <b>words</b>",
    "synthetic": True,
    "unit": "word",
    "folds": 1,
    "seed": 0,
    "command": "./run.sh --work-dir " + "long" * 60,
    "settings": {"train": {"num_passes": 30}},
    "stage_seconds": {"train": 1.5},
}


def system(name, wrong, condition="none", **options):
    """A system that gets the first word wrong in `wrong[k]` of speaker k's utterances."""
    failed = {f"<b>{speaker}|{index}" for speaker, count in enumerate(wrong) for index in range(count)}
    hypotheses = {key: ["<i>", *words[1:]] if key in failed else words for key, words in REFERENCES.items()}
    return SystemRun(name, condition, 100, 39, hypotheses, **options)


def results_of(*systems, **extras):
    return build_results(RUN, systems, REFERENCES, SPEAKERS, extras)


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    enrolled = [
        system(
            f"mllr-{asked}", [wrong] * 12, "enrolled", details={"enrolment_words": asked, "enrolment_words_used": used}
        )
        for asked, used, wrong in [(200, np.float32(150), 1), (20, 20, 5)]
    ]
    results = results_of(
        system("base", [6] * 12, training_curve=[-90.0, -80.0, -79.0], dev_wer=9.0),
        *enrolled,
        system("integ", [3] * 12, dev_wer=float("nan")),
        system(ODD_SYSTEM, [4] * 12, "unsupervised"),
        not_built={"whole-word": "the speech is continuous"},
        subspaces={
            "useful": {"phones": {"<b>": np.array([-2.0, 0]), "a": [2, 0]}, "speakers": {"<b>": [0, 0]}},
            "environment": {"phones": {"a": [5, 0]}, "speakers": {"s": [4, 0], "t": [6, 0]}},
        },
    )
    folder = tmp_path_factory.mktemp("report")
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        write_report(results, folder)
    return results, folder


def read(folder, name):
    return (folder / name).read_text(encoding="utf-8")


def test_results_file_holds_the_counts_and_tests(report):
    results, folder = report
    assert json.loads(read(folder, "results.json")) == results
    base, _, _, integ, _ = results["systems"]
    assert (base["errors"], base["words"], base["wer"], base["versus_base"]) == (72, 840, 100 * 72 / 840, None)
    assert [row["errors"] for row in base["speakers"]] == [6] * 12
    assert base["confusions"] == [{"reference": "<b>", "hypothesis": "<i>", "count": 72}]
    assert base["worst_utterances"][0]["alignment"][:2] == [["<b>", "<i>"], ["$x$", "$x$"]]
    assert integ["versus_base"]["difference"] == pytest.approx(-100 * 36 / 840)
    assert integ["versus_base"]["p_value"] == pytest.approx(2 / 2**12)
    assert results["run"]["versions"]["numpy"] == np.__version__


def test_every_rendering_gives_the_figures_and_the_caveats(report):
    results, folder = report
    for text in summary_table(results), read(folder, "RESULTS.md"), read(folder, "report.html"):
        for expected in "SYNTHETIC SPEECH", "72 / 840", "8.57", "not built: the speech is continuous", "only 150.0":
            assert expected in " ".join(text.split())


def test_markdown_keeps_names_as_text(report):
    text = read(report[1], "RESULTS.md")
    prose = "\n".join(line for line in text.splitlines() if not line.startswith("    "))
    assert "<" not in prose and not re.search(r"(?<!\\)\$", prose)
    assert r"| &lt;b&gt;\$\\x\$\|日本語 | unsupervised |" in prose
    for table in re.findall(r"(?:^\|.*\n)+", text, re.MULTILINE):
        assert len({len(re.findall(r"(?<!\\)\|", row)) for row in table.splitlines()}) == 1
    for link in re.findall(r"\]\((.*)\)", text):
        assert (report[1] / link).read_bytes().startswith(b"\x89PNG")


def test_plots_show_the_results(report):
    curve, integ, _ = _accuracy_by_enrolment(report[0]).axes[0].lines
    assert curve.get_xydata() == pytest.approx(np.array([[0, 72], [20, 60], [150, 12]]) * [1, -100 / 840] + [0, 100])
    assert integ.get_ydata()[0] == pytest.approx(100 - 100 * 36 / 840)
    label = _accuracy_by_system(report[0]).axes[0].get_yticklabels()[2]
    assert label.get_text() == ODD_SYSTEM and not label.get_parse_math()


def test_subspace_panels_share_a_scale(report):
    useful, environment = re.findall(r'<svg class="subspace".*?</svg>', read(report[1], "report.html"), re.DOTALL)
    phones, speakers = re.findall(r'<text x="(.*?)"', useful), re.findall(r'cx="(.*?)"', environment)
    assert np.ptp(np.float64(phones)) == 2 * np.ptp(np.float64(speakers))


@pytest.mark.parametrize(
    ("others", "headline"),
    [
        ([("a", [1] * 12)], 'Use "a": its gain over "base" is real.'),
        ([("a", [1] * 12), ("b", [2] + [1] * 11)], 'Use "a": its gain over "base" is real. "b" may be as good.'),
        ([("a", [1] * 6 + [5] * 6)], 'Use "a": its gain over "base" is real.'),
        ([("a", [1] * 6 + [5] * 6), ("b", [9] * 12)], 'Use "a": it is probably better than "base".'),
        ([("a", [0] + [5] * 11)], 'No clear winner: "a" has fewer errors than "base", but that could be chance.'),
        ([("a", [6] + [5] * 11)], 'Use "base": nothing here beats it.'),
        ([("a", [5] * 12)], 'Use "base" or "a": they make the same number of errors.'),
        ([("a", [1] * 12), ("b", [2] * 12, "enrolled")], 'Stay with "a": nothing here beats it.'),
        ([], 'Only "base" was built for this condition.'),
    ],
)
def test_advice_follows_the_evidence(others, headline):
    results = results_of(*(system(*other) for other in others), system("base", [5] * 12))
    assert verdicts(results)[-1].headline == headline


def test_advice_admits_selection_on_the_test_set():
    results = results_of(system("a", [1] * 12, dev_wer=9.0), system("b", [2] * 12, dev_wer=8.0))
    reasons = " ".join(verdicts(results)[0].reasons)
    assert "optimistic" in reasons and 'Development speakers favour "b"' in reasons


def test_a_lone_perfect_system_replaces_an_earlier_report(report, tmp_path):
    shutil.copytree(report[1], tmp_path, dirs_exist_ok=True)
    shutil.copy(tmp_path / "plots/accuracy_by_enrolment.png", tmp_path / "plots/kept.png")
    write_report(build_results({"unit": "phone"}, [system("hlda", [])], REFERENCES, None, {}), tmp_path)
    assert sorted(path.name for path in (tmp_path / "plots").iterdir()) == ["accuracy_by_system.png", "kept.png"]
    for name in "RESULTS.md", "report.html":
        text = read(tmp_path, name)
        assert "PER %" in text and "0 / 840" in text and "these speakers only" in text and "SYNTHETIC" not in text


def test_phone_pair_tables_and_figures_are_included(monkeypatch, tmp_path):
    monkeypatch.setattr(phone_pairs, "tables", lambda study: [("Pairs", ["Pair", "Tokens"], [[study["pair"], 1234]])])
    monkeypatch.setattr(phone_pairs, "figures", lambda study: {"gain_curve": Figure(figsize=(2, 1))})
    write_report(results_of(system("base", []), phone_pairs={"pair": "<b>"}), tmp_path)
    assert "| &lt;b&gt; | 1234 |" in read(tmp_path, "RESULTS.md")
    assert base64.b64encode((tmp_path / "plots/gain_curve.png").read_bytes()).decode() in read(tmp_path, "report.html")


def test_summary_needs_no_matplotlib(report):
    script = (
        "import json, sys; from asrkit.report import summary_table;"
        "summary_table(json.load(open('results.json', 'rb'))); print('matplotlib' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], cwd=report[1], text=True).strip() == "False"


def test_misuse_is_refused(tmp_path):
    with pytest.raises(AsrkitError, match="no system"):
        results_of()
    with pytest.raises(AsrkitError, match="Two systems"):
        results_of(system("a", []), system("a", []))
    with pytest.raises(AsrkitError, match="condition"):
        results_of(system("a", [], "supervised"))
    with pytest.raises(AsrkitError, match="format version 2"):
        write_report({"format_version": 2}, tmp_path)


MEASURE = """
onload = () => document.body.textContent = JSON.stringify([...document.querySelectorAll("iframe")].map(frame => {
  const page = frame.contentDocument, all = selector => [...page.querySelectorAll(selector)];
  all("details").forEach(details => details.open = true);
  return {
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    cut_off: all("#systems .beside .scroll").map(box => box.scrollWidth > box.clientWidth),
    unwanted: all("b, script, [src]:not([src^='data:']), [href]:not([href^='#'], [href^='data:'])").length,
    broken_links: all("nav a").filter(link => !page.querySelector(link.getAttribute("href"))).length,
    images: all("img").map(image => image.naturalWidth > 0),
    first_heading: page.querySelector("h2").textContent,
    text: page.body.innerText,
  };
}));
"""


def test_page_in_a_browser_at_phone_and_desktop_widths(report, tmp_path):
    browser = shutil.which("chromium") or shutil.which("chromium-browser")
    if not browser:
        pytest.skip("chromium is not on the path")
    # Frames, because a headless window cannot be as narrow as a phone.
    page = html.escape(read(report[1], "report.html"))
    frames = "".join(f'<iframe width="{width}" srcdoc="{page}"></iframe>' for width in (320, 390, 1200))
    harness = tmp_path / "frames.html"
    harness.write_text(f'<meta charset="utf-8"><script>{MEASURE}</script>{frames}', encoding="utf-8")
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking"
    flags += " --disable-component-update --disable-sync --dump-dom"
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        flags += " --no-sandbox"  # Chromium will not start as root without it.
    command = [browser, *flags.split(), f"--user-data-dir={tmp_path / 'profile'}", harness.as_uri()]
    dom = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=120, check=True).stdout
    measured = json.loads(html.unescape(re.search(r"<body>(.*)</body>", dom, re.DOTALL)[1]))
    assert len(measured) == 3 and measured[2]["cut_off"] == [False]
    for seen in measured:
        assert (seen["overflow"], seen["unwanted"], seen["broken_links"], seen["images"]) == (0, 0, 0, [True, True])
        assert seen["first_heading"].startswith("Which system should I use")
        assert all(text in seen["text"] for text in [*ODD_WORDS, "<i>", ODD_SYSTEM, "<b>$s$|3", "train.num_passes"])
