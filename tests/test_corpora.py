import importlib
import shutil
from collections import Counter
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
import soundfile

from asrkit.data.datadir import read_data_dir
from asrkit.errors import AsrkitError
from asrkit.lang.lexicon import Pronunciation, phones_of, read_lexicon

LOCAL = Path(__file__).parents[1] / "local"
SHARED = Path(__file__).parents[2] / "shared/corpora"


@pytest.fixture(autouse=True)
def local_scripts(monkeypatch):
    monkeypatch.syspath_prepend(LOCAL)
    monkeypatch.setattr("common.download", lambda *_: pytest.fail("a test tried to download a corpus"))


def prepare(name, out, *options):
    """Run a script, and return its data directories by name."""
    importlib.import_module(f"prepare_{name}").command.main(list(map(str, [out, *options])), standalone_mode=False)
    sets = {folder.name: read_data_dir(folder) for folder in out.iterdir() if (folder / "wav.scp").exists()}
    assert all(item.id.startswith(f"{item.speaker}-") for items in sets.values() for item in items)
    return sets


def lay_out(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text.encode())
    return folder


def speakers(items):
    return {item.speaker for item in items}


def vocabulary_of(items):
    return {word for item in items for word in item.words}


def shared(name):
    if not (SHARED / name).exists():
        pytest.skip(f"{name} is not in ../shared")
    return SHARED / name


@pytest.fixture
def an4(tmp_path):
    files = {"etc/an4.dic": "GO  G OW\r\nGO(2)  G AH\r\nRUBOUT R AH B AW T\r\n", "etc/an4.lm": "the model\n"}
    for name, numbers in ("train", range(12)), ("test", range(12, 16)):
        paths = [Path(f"{name}/s{speaker}/an{take}-s{speaker}-b") for speaker in numbers for take in range(5)]
        files |= {f"wav/{path}.wav": "" for path in paths}
        files[f"etc/an4_{name}.fileids"] = "".join(f"{path}\r\n" for path in paths)
        files[f"etc/an4_{name}.transcription"] = "".join(f"<s> GO RUBOUT </s> ({path.name})\n" for path in paths[::-1])
    return lay_out(tmp_path / "an4", files)


@pytest.fixture
def librispeech(tmp_path):
    files = {}
    for part, speaker in ("train-clean-5", 19), ("dev-clean", 84):
        files[f"{part}/{speaker}/7/{speaker}-7.trans.txt"] = f"{speaker}-7-0000 THE WOMBAT'S XQZW\n"
        files[f"{part}/{speaker}/7/{speaker}-7-0000.flac"] = ""
    return lay_out(tmp_path / "LibriSpeech", files)


@pytest.mark.parametrize("name", ["an4", "arabic_commands", "librispeech", "librispeech_words", "timit"])
@pytest.mark.parametrize("folder", [".", "absent"])
def test_a_wrong_corpus_folder_is_explained(tmp_path, name, folder):
    with pytest.raises(AsrkitError, match="Give --corpus-dir the folder that holds"):
        prepare(name, tmp_path / "out", "--corpus-dir", tmp_path / folder)
    assert not (tmp_path / "out").exists()


def test_real_an4_has_the_official_split_and_the_pinned_digest(tmp_path):
    from prepare_an4 import ARCHIVE

    from asrkit.io.download import files_digest

    sets = prepare("an4", tmp_path, "--corpus-dir", shared("an4"))
    assert {name: (len(items), len(speakers(items))) for name, items in sets.items()} == {
        "train": (948, 74),
        "test": (130, 10),
    }
    assert sum(len(item.words) for item in sets["test"]) == 773
    assert files_digest(shared("an4"), ARCHIVE.files) == ARCHIVE.digest


def test_another_corpus_replaces_only_our_files(tmp_path, an4):
    out = tmp_path / "out"
    prepare("demo", out, "--size", "tiny")
    lay_out(out, {"dev/notes": "mine"})
    sets = prepare("an4", out, "--corpus-dir", an4)
    assert sets.keys() == {"train", "test"} and not (out / "adapt").exists()
    assert (out / "dev/notes").read_text() == "mine"
    assert sets["train"][0][:3] == ("s0-an0-s0-b", "s0", ("GO", "RUBOUT"))
    assert (out / "lexicon.txt").read_text() == "GO G AH\nGO G OW\nRUBOUT R AH B AW T\n"
    with pytest.raises(AsrkitError, match="not written by asrkit"):
        prepare("an4", lay_out(tmp_path / "theirs", {"lexicon.txt": "mine"}), "--corpus-dir", an4)


def test_arabic_speakers_enrol_on_alternate_halves_in_early_rounds(tmp_path):
    files = {}
    words = ["zoom in", "zoom out"]
    for name, numbers in {"train": [0], "val": [1], "test": [2, 3]}.items():
        paths = [f"dataset/{w}/{n:08}_NO_{take:02}.wav" for n in numbers for w in words for take in range(1, 11)]
        files |= dict.fromkeys(paths, "") | {f"{name}.csv": "file,class\n" + "".join(f"{p},word\n" for p in paths)}
    sets = prepare("arabic_commands", tmp_path / "out", "--corpus-dir", lay_out(tmp_path / "corpus", files))
    takes = {name: [(int(item.speaker), int(item.id[-2:])) for item in items] for name, items in sets.items()}
    assert takes == {
        "train": [(0, number) for number in range(1, 11)] * 2,
        "dev": [(1, number) for number in range(6, 11)] * 2,
        "test": [(speaker, number) for speaker in (2, 2, 3, 3) for number in range(6, 11)],
        "adapt": [(speaker, number) for speaker in range(4) for number in range(1, 6)],
    }
    first, second = ({item.words for item in sets["adapt"] if int(item.speaker) == n} for n in (2, 3))
    assert len(first) == len(second) == 1 and first != second
    assert sets["test"][0][:3] == ("00000002-zoom_in-06", "00000002", ("zoom_in",))
    lexicon = read_lexicon(tmp_path / "out/lexicon.txt")
    assert len(lexicon) == 40 and "zoom_in" in lexicon


def test_librispeech(tmp_path, librispeech):
    sets = prepare("librispeech", tmp_path / "out", "--corpus-dir", librispeech)
    assert {name: items[0].id for name, items in sets.items()} == {"train": "19-7-0000", "test": "84-7-0000"}
    text = (tmp_path / "out/lexicon.txt").read_text()
    assert "\nWOMBAT'S W AA M B AE T S\n" in text and "\nZEBRA Z IY B R AH\n" in text
    assert "XQZW" not in text and "#" not in text.replace("\n#", "")


def test_librispeech_to_an4_keeps_sets_apart(tmp_path, librispeech, an4):
    from prepare_librispeech_an4 import split_speakers

    sets = prepare("librispeech_an4", tmp_path / "out", "--corpus-dir", librispeech, "--an4-dir", an4)
    assert speakers(sets.pop("train")) == {"19"}
    assert len(speakers(sets["dev"])) == 2 and not speakers(sets["dev"]) & speakers(sets["test"])
    assert list(Counter(item.speaker for item in sets["adapt"]).values()) == [2] * 16
    everything = [item for items in sets.values() for item in items]
    assert len(everything) == len(set(everything)) == 80
    assert set(split_speakers(everything, 0)["test"]) == set(sets["test"]) != set(split_speakers(everything, 1)["test"])
    assert "\nRUBOUT R AH B AW T\n" in (tmp_path / "out/lexicon.txt").read_text()


def test_words_are_cut_with_their_share_of_a_pause():
    from common import utterance
    from prepare_librispeech_words import TimedSentence, cut_words

    timed = TimedSentence(3.0, [("A", 0.5, 1.0), ("B", 1.0, 1.5), ("C", 1.7, 2.0), ("D", 2.6, 2.9)])
    cuts = cut_words(utterance("ann", "1", "ABCD", Path("/1.flac")), timed)
    assert [(cut.audio.start, cut.audio.end) for cut in cuts] == [(0.25, 1.0), (1.0, 1.6), (1.6, 2.25), (2.35, 3.0)]


def test_enrolment_words_are_spread_over_phones():
    from prepare_librispeech_words import spread_over_phones

    lexicon = {word: [Pronunciation(tuple(word))] for word in ("abcd", "abce", "xyz", "ab")}
    assert spread_over_phones(list(lexicon), lexicon, 2) == ["abcd", "xyz"]


def test_librispeech_words_keeps_enrolment_apart_and_aligns_once(tmp_path, librispeech, monkeypatch):
    import synthesis

    # BASKETS is BASKET with an ending, CAMPUS has too few speakers, and SEAT is short.
    said = {"BASKET": "B AE S K AH T", "BASKETS": "B AE S K AH T S", "CAMPUS": "K AE M P AH S", "SEAT": "S IY T"}
    said |= {"LESSON": "L EH S AH N", "TEST": "T EH S T"}
    shutil.rmtree(librispeech / "dev-clean")
    for speaker in range(1, 6):
        sentences = [["BASKET", "LESSON", "SEAT"], ["TEST", "BASKET"]] * 2 + [["BASKETS", "CAMPUS"]] * (speaker == 1)
        lines = "".join(f"{speaker}-7-{n:04} {' '.join(words)}\n" for n, words in enumerate(sentences))
        folder = lay_out(librispeech / f"dev-clean/{speaker}/7", {f"{speaker}-7.trans.txt": lines})
        voice = synthesis.Voice(np.random.default_rng(speaker))
        for n, words in enumerate(sentences):
            phones = f" {synthesis.PAUSE} ".join(said[word] for word in words).split()
            soundfile.write(folder / f"{speaker}-7-{n:04}.flac", voice.say(phones), synthesis.SAMPLE_RATE)
    out = tmp_path / "out"

    sets = prepare("librispeech_words", out, "--corpus-dir", librispeech)

    assert (out / "words.txt").read_text() == "BASKET\n"
    assert Counter(item.speaker for item in sets["dev"]) == {"1": 3, "5": 3}
    assert Counter(item.speaker for item in sets["test"]) == {"2": 3, "3": 3, "4": 3}
    assert vocabulary_of(sets["adapt"]) == {"CAMPUS", "LESSON", "TEST"} and len(sets["adapt"]) == 11
    assert read_lexicon(out / "lexicon.txt").keys() == {"THE", "WOMBAT'S", "BASKET", "CAMPUS", "LESSON", "TEST"}
    cuts = sorted(item.audio for name in ("dev", "test", "adapt") for item in sets[name])
    assert all(first.path != second.path or first.end <= second.start for first, second in pairwise(cuts))
    assert all(0.2 < cut.end - cut.start < 1.2 for cut in cuts)
    monkeypatch.setattr("prepare_librispeech_words.align_sentences", lambda *_: pytest.fail("aligned again"))
    assert prepare("librispeech_words", out, "--corpus-dir", librispeech, "--seed", 1) == sets


def test_regular_forms():
    from cmudict_lexicon import derive

    stems = "CAT K AE T,HORSE HH AO R S,HOP HH AA P,HOPE HH OW P,HAPPY HH AE P IY,WAIT W EY T,FULL F UH L,BACK B AE K"
    lexicon = {word: [Pronunciation(tuple(phones))] for word, *phones in map(str.split, stems.split(","))}
    expected = {
        "CAT'S": ["K AE T S"],
        "CATS'": ["K AE T S"],
        "HORSES": ["HH AO R S IH Z"],
        "HOPPED": ["HH AA P T"],
        "HOPING": ["HH OW P IH NG"],
        "WAITED": ["W EY T IH D"],
        "HOPEFULLY": ["HH OW P F AH L IY"],
        "UNHAPPINESS": ["AH N HH AE P IY N AH S"],
        "HORSEBACKS": ["HH AO R S B AE K S"],
        "CATES": [],
        "HOPCAT": [],
    }
    assert {word: derive(word, lexicon) for word in expected} == expected


def test_timit_sets_and_labels(tmp_path):
    labels = "0 1600 h#\n1600 2400 q\n2400 3200 ax-h\n3200 4000 tcl\n4000 4800 pau\n4800 8000 zh\n"
    folders = ["TRAIN/DR1/FCJF0", "TEST/DR1/FAKS0", "TEST/DR1/MDAB0", "TEST/DR2/MABW0"]
    names = {"SA1.PHN": labels, "SA1.WAV": "", "SX9.PHN": labels, "SX9.WAV": "", "SX9.WAV.wav": ""}
    corpus = lay_out(tmp_path / "TIMIT", {f"{f}/{name}": text for f in folders for name, text in names.items()})
    out = tmp_path / "out"
    sets = prepare("timit", out, "--corpus-dir", corpus)
    ids = {name: [item.id for item in items] for name, items in sets.items()}
    assert ids == {"train": ["fcjf0-sx9"], "dev": ["faks0-sx9"], "test": ["mdab0-sx9"]}
    assert sets["test"][0].words == ("ax", "cl", "zh")
    assert (out / "test/phones.ctm").read_text().splitlines()[1] == "mdab0-sx9 1 0.1500000 0.0500000 ax"
    score_map = {source: target for source, *target in map(str.split, (out / "score_map.txt").read_text().splitlines())}
    assert len(score_map) == 48 and len(set(map(tuple, score_map.values()))) == 39
    assert score_map["zh"] == ["sh"] and score_map["cl"] == []
    assert read_lexicon(out / "lexicon.txt").keys() == score_map.keys() - {"sil"}

    shutil.rmtree(corpus / "TEST/DR1")
    assert speakers(prepare("timit", out, "--corpus-dir", corpus)["test"]) == {"mabw0"}
    assert not (out / "dev").exists()
    lay_out(corpus, {"TRAIN/DR1/FCJF0/SX9.PHN": "0 1600 h#\n1600 24"})
    with pytest.raises(AsrkitError, match=r"SX9\.PHN:2"):
        prepare("timit", out, "--corpus-dir", corpus)


@pytest.mark.parametrize("case", [str.lower, str.upper])
def test_timit_sample_in_the_ldc_layout(tmp_path, case, caplog):
    for index, source in enumerate(sorted(shared("timit-sample").glob("dr*"))):
        folder = tmp_path / case(f"timit/{'train' if index < 6 else 'test'}/{source.name.replace('-', '/')}")
        folder.mkdir(parents=True)
        for labels in source.glob("*.phn"):
            shutil.copyfile(labels, folder / case(labels.name))
            audio = labels.with_suffix(".wav")
            soundfile.write(folder / case(audio.name), *soundfile.read(audio, dtype="int16"), format="NIST")
    sets = prepare("timit", tmp_path / "out", "--corpus-dir", tmp_path / case("timit"))
    assert {name: len(items) for name, items in sets.items()} == {"train": 48, "test": 16}
    assert "no dev set" in caplog.text
    rows = [line.split() for line in (tmp_path / "out/train/phones.ctm").read_text().splitlines()]
    for item in sets["train"]:
        own = [row for row in rows if row[0] == item.id]
        assert tuple(row[4] for row in own if row[4] != "sil") == item.words
        assert float(own[-1][2]) + float(own[-1][3]) == pytest.approx(soundfile.info(item.audio.path).duration, abs=0.2)


def test_demo_is_repeatable_and_regenerates_only_when_needed(tmp_path):
    sets = prepare("demo", tmp_path, "--size", "tiny")
    assert speakers(sets["adapt"]) == speakers(sets["dev"]) | speakers(sets["test"])
    assert not speakers(sets["adapt"]) & speakers(sets["train"])
    assert set(Counter(item.speaker for item in sets["adapt"]).values()) == {40}
    assert {len(item.words) for item in sets["test"]} == {1} and min(len(item.words) for item in sets["train"]) > 1
    trained, tested, enrolled = (vocabulary_of(sets[name]) for name in ("train", "test", "adapt"))
    assert trained == tested == set((tmp_path / "words.txt").read_text().split()) and not tested & enrolled
    lexicon = read_lexicon(tmp_path / "lexicon.txt")
    assert phones_of({word: lexicon[word] for word in enrolled}) == phones_of({word: lexicon[word] for word in trained})
    path = Path(sets["test"][-1].audio.path)
    samples, rate = soundfile.read(path)
    assert rate == 16000 and 0.01 < np.abs(samples).max() < 0.99

    content, written = path.read_bytes(), path.stat().st_mtime_ns
    prepare("demo", tmp_path, "--size", "tiny")
    assert path.stat().st_mtime_ns == written
    path.unlink()
    prepare("demo", tmp_path, "--size", "tiny")
    assert path.read_bytes() == content
    prepare("demo", tmp_path, "--size", "tiny", "--seed", 1)
    assert path.read_bytes() != content
