import json
import random
import re
import shutil
import subprocess

import pytest

from asrkit.errors import AsrkitError
from asrkit.scoring import score
from asrkit.steps.score import score_file


def write(path, transcripts):
    path.write_text("".join(f"{utterance} {' '.join(words)}\n" for utterance, words in transcripts.items()))
    return path


def random_transcripts(seed):
    """Three words make many tied alignments."""
    draw = random.Random(seed)
    return {f"s{index % 7}-{index}": draw.choices("abc", k=draw.randint(0, 12)) for index in range(1500)}


@pytest.fixture
def sclite(tmp_path):
    """Substitutions, deletions and insertions by utterance, according to NIST's scorer."""
    if not (shutil.which("sclite") or shutil.which("sctk")):
        pytest.skip("NIST's sclite is not on the path (Debian's package is sctk)")

    def run(references, hypotheses, *options):
        for name, transcripts in (("ref.trn", references), ("hyp.trn", hypotheses)):
            (tmp_path / name).write_text("".join(f"{' '.join(words)} ({key})\n" for key, words in transcripts.items()))
        program = ["sclite"] if shutil.which("sclite") else ["sctk", "sclite"]
        arguments = ["-r", "ref.trn", "trn", "-h", "hyp.trn", "trn", "-i", "rm", "-o", "pra", "stdout", *options]
        output = subprocess.run(program + arguments, cwd=tmp_path, capture_output=True, text=True, check=True).stdout
        rows = re.findall(r"id: \((.+)\)\nScores: \(#C #S #D #I\) \d+ (\d+) (\d+) (\d+)", output)
        return {utterance: tuple(map(int, counts)) for utterance, *counts in rows}

    return run


def test_line_equals_kaldis_with_the_same_split(asrkit, kaldi, tmp_path):
    hypotheses = random_transcripts(1)
    del hypotheses["s3-3"]
    write(tmp_path / "ref", random_transcripts(0))
    write(tmp_path / "hyp", hypotheses | {"extra": ["a"]})
    expected = kaldi("compute-wer --text --mode=all ark:ref ark:hyp", cwd=tmp_path).splitlines()[0]
    assert asrkit("score", "ref", "hyp", cwd=tmp_path).stdout.splitlines()[0] == expected.removesuffix(" [PARTIAL]")


def test_sclite_differs_only_where_its_weights_prefer_more_errors(sclite):
    references, hypotheses = random_transcripts(0), random_transcripts(1)
    ours, theirs = score(references, hypotheses).units, sclite(references, hypotheses, "-s")
    assert theirs.keys() == ours.keys()
    for utterance, (substitutions, deletions, insertions) in theirs.items():
        counts = ours[utterance]
        excess = substitutions + deletions + insertions - counts.errors
        assert excess >= 0
        # An alignment costs sclite 3 an error and 1 more a substitution, so each extra error must save 3 of those.
        assert counts.substitutions - substitutions >= 3 * excess
    assert sum(sum(counts) == ours[utterance].errors for utterance, counts in theirs.items()) > 0.98 * len(ours)


def test_documented_differences_from_sclite(sclite):
    references = {"s-shift": list("abcde"), "s-case": ["Yes"], "s-missing": ["no"]}
    hypotheses = {"s-shift": list("dexyz"), "s-case": ["yes"]}
    errors = {utterance: counts.errors for utterance, counts in score(references, hypotheses).units.items()}
    assert errors == {"s-shift": 5, "s-case": 1, "s-missing": 1}
    assert sclite(references, hypotheses) == {"s-shift": (0, 3, 3), "s-case": (0, 0, 0)}
    assert sclite(references, hypotheses, "-s")["s-case"] == (1, 0, 0)


def test_two_systems_with_speakers(asrkit, tmp_path):
    references = {f"u{index}": ["x", "y"] for index in range(12)}
    write(tmp_path / "ref", references)
    write(tmp_path / "worse", dict.fromkeys(references, ("x",)))
    write(tmp_path / "utt2spk", {utterance: [f"s{utterance}"] for utterance in references})
    command = ("score", "ref", "worse", "ref", "--utt2spk", "utt2spk")
    lines = asrkit(*command, cwd=tmp_path).stdout.splitlines()
    assert lines[0] == "%WER 50.00 [ 12 / 24, 0 ins, 12 del, 0 sub ] worse"
    assert lines[-1] == "ref is significantly better."
    output = json.loads(asrkit(*command, "--json", cwd=tmp_path).stdout)
    assert output["resampling_unit"] == "speaker"
    assert [(row["errors"], len(row["speakers"])) for row in output["systems"]] == [(12, 12), (0, 12)]
    assert output["comparison"]["p_value"] == pytest.approx(2 / 2**12)


def test_files_as_people_save_them(asrkit, tmp_path):
    (tmp_path / "ref").write_bytes("\ufeffb\tنعم  two \r\n\r\nc\r\na one\r\nd lost".encode())
    (tmp_path / "hyp").write_bytes("a one\nb نعم two\nc\nz more\n".encode())
    done = asrkit("score", "ref", "hyp", cwd=tmp_path)
    assert done.stdout.startswith("%WER 25.00 [ 1 / 4, 0 ins, 1 del, 0 sub ]\n")
    assert "deletions (first: d)" in done.stderr and "not scored (first: z)" in done.stderr


def scored(tmp_path, reference, hypothesis, **options):
    (tmp_path / "ref").write_text(reference, encoding="utf-8")
    (tmp_path / "hyp").write_text(hypothesis, encoding="utf-8")
    result = score_file(tmp_path / "ref", tmp_path / "hyp", **options)
    return result.errors, result.words


def test_trn_files_are_told_from_text(tmp_path):
    reference = ";; a comment\nlift the lid (a-1)\nshut it (a-2)\n (a-3)\n"
    assert scored(tmp_path, reference, "cut it (a-2 -512)\nlift the lid (a-1)\n(a-3)") == (1, 5)
    assert scored(tmp_path, reference, "a-1 lift the lid\na-2 cut it\na-3") == (1, 5)
    assert scored(tmp_path, "u1 yes (laughs)\nu2 no (sighs)", "u1 yes (laughs)\nu2 no") == (1, 4)
    with pytest.raises(AsrkitError, match="hyp:3: has no id"):
        scored(tmp_path, reference, "a (a-1)\nb (a-2)\nc")
    with pytest.raises(AsrkitError, match="ref:1: alternatives"):
        scored(tmp_path, "{ a / b } c (a-1)", "a c (a-1)")


def test_lines_without_ids(asrkit, tmp_path):
    reference, hypothesis = "lift the lid\nshut it\nlift it\n\n", "gift the lid\n\nlift it"
    assert scored(tmp_path, reference, hypothesis, ids=False) == (3, 7)
    assert "%WER 42.86" in asrkit("score", "ref", "hyp", "--no-ids", cwd=tmp_path).stdout
    with pytest.raises(AsrkitError, match=r"look like words.*--no-ids"):
        scored(tmp_path, reference, hypothesis)
    with pytest.raises(AsrkitError, match="hyp: has 2 lines, and the other file 3"):
        scored(tmp_path, reference, "lift the lid\nlift it\n", ids=False)
    assert scored(tmp_path, "ann yes\nbob no", "ann yes", ids=True) == (1, 2)
    scored(tmp_path, "ann yes\nbob no", "ann yes\nbob no")
    assert "look like words" in asrkit("score", "ref", "hyp", cwd=tmp_path).stderr


def test_case_and_punctuation_are_folded_or_remarked_on(asrkit, tmp_path):
    assert scored(tmp_path, "u1 “Don’t,” (he coughs) — twenty-one men.", "u1 DON'T TWENTY ONE MAN", fold=True) == (1, 4)
    assert scored(tmp_path, "u1 Lift the lid", "u1 LIFT THE LIP") == (3, 3)
    assert "2 of 3 errors are only of case" in asrkit("score", "ref", "hyp", cwd=tmp_path).stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["ref", "absent"], "absent"),
        (["empty", "ref"], "no utterances"),
        (["ref", "other"], "none of its ids"),
        (["ref", "repeated"], "repeated"),
        (["ref", "ref", "--utt2spk", "other"], "a needs exactly one speaker"),
    ],
)
def test_bad_input_is_explained(asrkit, tmp_path, arguments, message):
    for name, text in {"ref": "a x\n", "empty": "", "other": "b x\n", "repeated": "a x\na y\n"}.items():
        (tmp_path / name).write_text(text)
    assert message in asrkit("score", *arguments, ok=False, cwd=tmp_path).stderr
