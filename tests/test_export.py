"""Exports of models trained on synthetic speech, read back here and run by real Kaldi."""

import gzip
import os
import re
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import kaldifst
import kaldiio
import numpy as np
import pytest
from scipy.special import logsumexp
from scipy.stats import norm

from asrkit.decode.decoder import DecodeConfig, Grammar
from asrkit.export.folder import export_model
from asrkit.export.hmm import state_triples, transition_ids
from asrkit.export.lang import write_lang
from asrkit.export.phones import phone_symbols
from asrkit.features.front_end import StoredFeatures
from asrkit.hmm.alignment import aligned_pdfs
from asrkit.lang.lexicon import Pronunciation
from asrkit.lang.ngram import estimate_ngram
from asrkit.model.shards import Clip, Shard
from asrkit.recognizer import Recognizer
from asrkit.tree.tree import BEGIN, END, INSIDE, LEAF, LEFT, POSITION, POSITIONS, RIGHT, STATES

ROOT = Path(__file__).parents[1]
TRI, SAT = "tri-lda-mllt", "tri-lda-mllt-sat"
SYSTEMS = ["base", "hlda", "mhlda", "integ", TRI, SAT, "mllr-40", "combined"]
SETTINGS = """
corpus = {grammar = "isolated"}
train = {mixtures = 2}
transforms = {choose_form = false}
tied = {pdfs = 120, min_frames = 20}
"""


@pytest.fixture(scope="module")
def work(tmp_path_factory, asrkit):
    root = tmp_path_factory.mktemp("export")
    subprocess.run([sys.executable, ROOT / "local/prepare_demo.py", root / "corpus", "--size", "tiny"], check=True)
    (root / "settings.toml").write_text(SETTINGS)
    sets = [f"--{name}-dir=corpus/{name}" for name in ("train", "dev", "test", "adapt")]
    options = ["--lexicon=corpus/lexicon.txt", "--config=settings.toml", f"--systems={','.join(SYSTEMS)}"]
    done = asrkit("stage", 7, "work", *sets, *options, cwd=root)
    assert "combined is not exported" in done.stderr
    return root / "work"


def table(path):
    return {key: rest for key, *rest in map(str.split, Path(path).read_text("utf-8").splitlines())}


def shard_of(work, name):
    data = work / "data" / name
    speakers, features = table(data / "utt2spk"), kaldiio.load_scp(str(data / "feats.scp"))
    keys = sorted(speakers, key=lambda key: (speakers[key], key))
    return Shard([Clip.of(key, features[key], speaker=speakers[key][0]) for key in keys], {})


def training_labels(work):
    paths = sorted(work.glob("train/alignment-base/*.npz"), key=lambda path: int(path.name.split(".")[1]))
    return np.concatenate([np.load(path)["labels"] for path in paths])


def stacked(path, shard):
    matrices = dict(kaldiio.load_ark(str(path)))
    return np.concatenate([matrices[clip.id] for clip in shard.clips])


def exported(recognizer, folder):
    recognizer.save(folder / "model")
    export_model(folder / "model", folder / "kaldi")
    return folder / "kaldi"


def frames_command(folder, data):
    return (
        f"apply-cmvn $(<{folder}/cmvn_opts) --utt2spk=ark:{data}/utt2spk scp:{data}/cmvn.scp scp:{data}/feats.scp ark:-"
        f" | splice-feats $(<{folder}/splice_opts) ark:- ark:- | transform-feats {folder}/final.mat ark:- ark:-"
    )


@pytest.fixture(scope="module")
def awkward(work, tmp_path_factory):
    """Triphones under a trigram with a word penalty, and a lexicon with every kind of trouble."""
    start = Recognizer.load(work / "exp" / TRI)
    lexicon = start.lexicon | {
        "BÉET": start.lexicon["BEAT"],
        "BEE": [Pronunciation(("B", "IY")), Pronunciation(("B", "IH"), 0.5)],
        "<UNK>": [Pronunciation(("SIL",))],
        "BE-AT": [Pronunciation(("B", "SIL", "T"))],
    }
    # The added phone has had no data.
    lexicon["ŋ"] = [Pronunciation(("ŋ",))]
    tree, model = start.model.tree, start.model
    roots, first = len(model.phones) * STATES, tree.n_pdfs
    target = np.where(tree.asks == LEAF, tree.target, tree.target + STATES)
    tree = tree._replace(
        asks=np.insert(tree.asks, roots, [LEAF] * STATES),
        members=np.pad(np.insert(tree.members, [roots] * STATES, False, axis=0), ((0, 0), (0, 1))),
        target=np.insert(target, roots, first + np.arange(STATES)),
    )
    gmm = replace(
        model.gmm,
        starts=np.append(model.gmm.starts, model.gmm.n_gaussians + 1 + np.arange(STATES)),
        weights=np.append(model.gmm.weights, np.ones(STATES)),
        means=np.pad(model.gmm.means, ((0, STATES), (0, 0))),
        variances=np.pad(model.gmm.variances, ((0, STATES), (0, 0)), constant_values=100),
    )
    self_loop = np.append(model.self_loop, [0.75] * STATES)
    model = replace(model, phones=(*model.phones, "ŋ"), tree=tree, gmm=gmm, self_loop=self_loop)
    sentences = [*table(work / "data/train/text").values(), ["UNSPELLED", "BEAT"]]
    grammar = Grammar(estimate_ngram(sentences, 3, lexicon))
    recognizer = Recognizer(model, lexicon, grammar, decode=DecodeConfig(lm_weight=6.5, word_penalty=-4))
    return recognizer, exported(recognizer, tmp_path_factory.mktemp("awkward"))


def test_files_read_back_without_kaldi(work, awkward):
    recognizer, folder = awkward
    np.testing.assert_allclose(kaldiio.load_mat(str(folder / "final.mat")), recognizer.model.pipeline.matrix, 1e-6)
    assert (folder / "final.mdl").read_bytes().count(b"<DiagGMM>") == recognizer.model.tree.n_pdfs
    words, phones = ({k: int(v[0]) for k, v in table(folder / f"lang/{n}.txt").items()} for n in ("words", "phones"))
    assert "UNSPELLED" not in words and table(folder / "lang/oov.txt") == {"<UNK>": []}

    def best_path(symbols, name):
        fst = kaldifst.StdVectorFst.read(str(folder / "lang" / name))
        path = kaldifst.shortest_path(kaldifst.compose(kaldifst.make_linear_acceptor(symbols), fst))
        _, _, output, cost = kaldifst.get_linear_symbol_sequence(path)
        return output, cost.value

    scale = recognizer.model.pipeline.dim / 39 / 10
    output, cost = best_path([phones[p] for p in ("SIL", "B_B", "IH_E", "ŋ_S")], "L.fst")
    assert output == [words["BEE"], words["ŋ"]] and cost == pytest.approx(6.5 * scale * np.log(4), 1e-5)
    assert best_path([phones[p] for p in ("B_B", "IY_I", "T_E", "#2")], "L_disambig.fst")[0] == [words["BÉET"]]
    # Every trigram of a training sentence is listed, so its path takes no back-off arc.
    sentence = next(iter(table(work / "data/train/text").values()))
    expected = scale * (-6.5 * recognizer.grammar.ngram.logprob(sentence) - 4 * len(sentence))
    assert best_path([words[word] for word in sentence], "G.fst")[1] == pytest.approx(expected, 1e-4)

    speakers = {speaker for (speaker,) in table(work / "data/test/utt2spk").values()}
    for path in ("mllr-40/mllr.ark", f"{SAT}/fmllr.ark"):
        assert dict(kaldiio.load_ark(str(work / "export" / path))).keys() == speakers
    with gzip.open(work / "export/hlda/ali.1.gz") as stream:
        lengths = {key: len(ids) for key, ids in kaldiio.load_ark(stream)}
    assert list(lengths.items()) == sorted((clip.id, clip.n_frames) for clip in shard_of(work, "train").clips)


def test_names_that_kaldi_would_misread_are_changed(work, tmp_path):
    assert phone_symbols(["SIL", "#", "HASH"])[6::POSITIONS] == ["HASH__B", "HASH_B"]
    start = Recognizer.load(work / "exp/base")
    lexicon = start.lexicon | dict.fromkeys(["GO BACK", "GO_BACK"], start.lexicon["BEAT"])
    write_lang(tmp_path, replace(start, vocabulary=lexicon))
    assert [word for word in table(tmp_path / "words.txt") if "BACK" in word] == ["GO_BACK_", "GO_BACK"]


def test_silence_inside_a_word_is_not_a_pause(work):
    model = Recognizer.load(work / "exp/base").model
    units = np.array([INSIDE, POSITIONS + BEGIN, INSIDE, POSITIONS + END, INSIDE])
    labels, triples = (units[:, None] * STATES + np.arange(STATES)).ravel(), state_triples(model)
    ids = transition_ids(labels, np.array([0, len(labels)]), model.tree, triples)
    assert triples[(ids[::STATES] - 1) // 2, 0].tolist() == [1, 6, 3, 8, 1]


def test_command_keeps_users_files_and_explains_refusals(work, asrkit, tmp_path):
    (tmp_path / "final.mdl").write_text("mine")
    assert "new or empty" in asrkit("export", work / "exp/base", tmp_path, ok=False).stderr
    assert "several models" in asrkit("export", work / "exp/combined", tmp_path / "out", ok=False).stderr
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("final.mdl", "mine")]
    assert not (work / "export/combined").exists()


@pytest.mark.parametrize(
    ("system", "cmn"), [*((name, "utt") for name in SYSTEMS[:5]), ("mhlda", "spk"), ("integ", "none")]
)
def test_kaldi_computes_our_frames_and_likelihoods(work, kaldi, tmp_path, system, cmn):
    start = Recognizer.load(work / "exp" / system)
    model = replace(start.model, pipeline=replace(start.model.pipeline, cmn=cmn))
    folder = exported(replace(start, model=model), tmp_path)
    kaldi(f"{folder}/decode.sh --features-only {work}/data/test out", tmp_path)
    kaldi(f"{frames_command(folder, 'out/data')} >frames.ark", tmp_path)
    kaldi(f"gmm-compute-likes {folder}/final.mdl ark:frames.ark ark:likes.ark", tmp_path)
    shard, gmm = shard_of(work, "test"), model.gmm
    ours, theirs = shard.frames(model.pipeline), stacked(tmp_path / "frames.ark", shard)
    assert (np.abs(theirs - ours) / ours.std(axis=0)).max() < 2e-3
    terms = norm.logpdf(theirs[::50, None], gmm.means, gmm.variances**0.5).sum(axis=2) + np.log(gmm.weights)
    expected = np.column_stack([logsumexp(own, axis=1) for own in np.split(terms, gmm.starts[1:-1], axis=1)])
    np.testing.assert_allclose(stacked(tmp_path / "likes.ark", shard)[::50], expected, rtol=1e-4)


@pytest.mark.parametrize(("system", "options"), [*((name, "") for name in SYSTEMS[:5]), (SAT, "--use-tables")])
def test_script_gives_our_hypotheses(work, kaldi, tmp_path, system, options):
    printed = kaldi(f"{work}/export/{system}/decode.sh {options} {work}/data/test {tmp_path}")
    ours, references = table(work / f"hyp/{system}.txt"), table(work / "data/test/text")
    assert table(tmp_path / "hyp.txt") == ours
    assert float(printed.split()[1]) == pytest.approx(100 * np.mean([ours[k] != references[k] for k in ours]), abs=0.01)


def test_mllr_table_adapts_the_means(work, kaldi, tmp_path):
    start, shard = Recognizer.load(work / "exp/mllr-40"), shard_of(work, "test")
    kaldi(f"{work}/export/mllr-40/decode.sh --use-tables {work}/data/test {tmp_path}")
    recognised, gmm = table(tmp_path / "hyp.txt"), start.model.gmm
    for speaker, transform in start.speakers.items():
        means = np.column_stack([gmm.means, np.ones(gmm.n_gaussians)]) @ transform.matrices[0].T
        clips = [clip for clip in shard.clips if clip.speaker == speaker]
        adapted = replace(start, model=replace(start.model, gmm=replace(gmm, means=means)))
        assert [tuple(recognised[clip.id]) for clip in clips] == adapted.recognise(Shard(clips, {})).decoding.words


def test_fmllr_table_gives_our_frames_and_kaldi_can_estimate_its_own(work, kaldi, tmp_path):
    folder, shard = work / "export" / SAT, shard_of(work, "test")
    kaldi(f"{folder}/decode.sh {work}/data/test out", tmp_path)
    adapt = f"transform-feats --utt2spk=ark:out/utt2spk ark:{folder}/fmllr.ark ark:- ark:frames.ark"
    kaldi(f"{frames_command(folder, 'out/data')} | {adapt}", tmp_path)
    last = Recognizer.load(work / "exp" / SAT).recognise(shard)
    np.testing.assert_allclose(stacked(tmp_path / "frames.ark", shard), last.shard.frames(last.model.pipeline), 0, 0.02)
    estimated = dict(kaldiio.load_ark(str(tmp_path / "out/fmllr.ark")))
    assert estimated.keys() == {clip.speaker for clip in shard.clips}
    assert all(np.abs(matrix - np.eye(*matrix.shape)).max() > 0.1 for matrix in estimated.values())
    recognised = table(tmp_path / "out/hyp.txt")
    assert (
        np.mean([tuple(recognised[c.id]) == words for c, words in zip(shard.clips, last.decoding.words, strict=True)])
        > 0.7
    )


def test_kaldi_adapts_each_utterance_within_our_basis(work, kaldi, tmp_path):
    by_speaker = Recognizer.load(work / "exp" / SAT)
    alone = replace(by_speaker, adaptation=replace(by_speaker.adaptation, per_speaker=False))
    kaldi(f"{exported(alone, tmp_path)}/decode.sh {work}/data/test out", tmp_path)
    prior, theirs = (
        alone.adaptation.prior,
        np.array([*dict(kaldiio.load_ark(str(tmp_path / "out/fmllr.ark"))).values()]),
    )
    changes = ((theirs - np.eye(*theirs.shape[1:])) / prior.row_scale @ np.linalg.inv(prior.whitener)).reshape(
        len(theirs), -1
    )
    assert np.linalg.norm(changes) > 0.1
    assert np.linalg.norm(changes - changes @ prior.basis.T @ prior.basis) < 0.01 * np.linalg.norm(changes)


def test_kaldis_paths_score_a_tenth_of_ours(work, awkward, kaldi, tmp_path):
    recognizer, folder = awkward
    assert {LEFT, RIGHT} <= set(recognizer.model.tree.asks.tolist())
    kaldi(f"{folder}/decode.sh {work}/data/train out", tmp_path)
    kaldi(
        f"{frames_command(folder, 'out/data')} | gmm-latgen-faster --acoustic-scale=0.1 --beam=20 --lattice-beam=1 "
        f"{folder}/final.mdl out/graph/HCLG.fst ark:- ark:- | lattice-to-nbest --acoustic-scale=0.1 ark:- ark:- | "
        "nbest-to-linear ark:- ark:/dev/null ark:/dev/null ark,t:graph.txt ark,t:acoustic.txt",
        tmp_path,
    )
    shard, recognised = shard_of(work, "train"), table(tmp_path / "out/hyp.txt")
    graph, acoustic = (table(tmp_path / name) for name in ("graph.txt", "acoustic.txt"))
    theirs = [-10 * float(graph[f"{clip.id}-1"][0]) - float(acoustic[f"{clip.id}-1"][0]) for clip in shard.clips]
    ours = recognizer.recognise(shard).decoding
    np.testing.assert_allclose(theirs, ours.alignment.scores, rtol=0, atol=0.5)
    assert [tuple(recognised[clip.id]) for clip in shard.clips] == ours.words


def test_kaldi_reads_our_alignments(work, kaldi, tmp_path):
    folder, shard = work / "export" / TRI, shard_of(work, "train")
    model, labels = (
        Recognizer.load(work / "exp" / TRI).model,
        training_labels(work),
    )
    source = f"{folder}/final.mdl 'ark:gunzip -c {folder}/ali.1.gz |'"
    kaldi(f"ali-to-pdf {source} ark:pdfs.ark; ali-to-phones {source} ark,t:phones.txt", tmp_path)
    np.testing.assert_array_equal(stacked(tmp_path / "pdfs.ark", shard), aligned_pdfs(labels, shard.bounds, model.tree))
    names, lexicon = list(table(folder / "phones.txt")), table(work.parent / "corpus/lexicon.txt")
    phones = table(tmp_path / "phones.txt")
    for key, words in table(work / "data/train/text").items():
        spelled = [f"{phone}_{place}" for word in words for phone, place in zip(lexicon[word], "BIE", strict=True)]
        assert [names[int(phone)] for phone in phones[key] if phone != "1"] == spelled


def test_kaldi_walks_a_tree_that_asks_about_position_as_we_do(work, kaldi, tmp_path):
    start, shard = Recognizer.load(work / "exp" / TRI), shard_of(work, "train")
    asks = start.model.tree.asks.copy()
    asks[np.flatnonzero(asks != LEAF)[::3]] = POSITION
    members = start.model.tree.members.copy()
    members[asks == POSITION] = np.arange(members.shape[1]) == BEGIN
    tree = start.model.tree._replace(asks=asks, members=members)
    folder, base = exported(replace(start, model=replace(start.model, tree=tree)), tmp_path), work / "export/base"
    kaldi(
        f"convert-ali {base}/final.mdl {folder}/final.mdl {folder}/tree 'ark:gunzip -c {base}/ali.1.gz |' ark:- | "
        f"ali-to-pdf {folder}/final.mdl ark:- ark:pdfs.ark",
        tmp_path,
    )
    labels = training_labels(work)
    np.testing.assert_array_equal(stacked(tmp_path / "pdfs.ark", shard), aligned_pdfs(labels, shard.bounds, tree))


def test_script_takes_untidy_data_and_leaves_it_alone(work, kaldi, tmp_path):
    data, ours = tmp_path / "my data", table(work / "hyp/base.txt")
    data.mkdir()
    audio = dict(list(table(work / "data/test/wav.scp").items())[:3])
    for key, (path,) in audio.items():
        shutil.copy(path, data / f"é {key}.wav")
    tables = {
        "wav.scp": [f"{key}\té {key}.wav" for key in audio],
        "segments": ["z {} 0 0.01".format(*audio), *(f"{key} {key} 0 -1" for key in audio)],
        "text": ["z BEAT", *(f"{key} {ours[key][0]}" for key in audio)],
    }
    for name, lines in tables.items():
        (data / name).write_text("\r\n\r\n".join(reversed(lines)), "utf-8-sig")
    before = {path: path.read_bytes() for path in data.iterdir()}
    script = f"{work}/export/base/decode.sh"
    printed = kaldi(f"{script} 'my data' 'my out' 2>&1", tmp_path)
    assert "1 utterances gave no frames" in printed and "[ 1 / 4, 0 ins, 1 del, 0 sub ]" in printed
    assert "new or empty" in kaldi(f"! {script} 'my data' 'my data' 2>&1", tmp_path)
    assert before == {path: path.read_bytes() for path in data.iterdir()}
    (data / "wav.scp").write_text("a cat a.wav |\n")
    assert "--allow-pipes" in kaldi(f"! {script} 'my data' piped 2>&1", tmp_path)
    (data / "wav.scp").write_text("".join(f"{key} missing.wav\n" for key in audio))
    assert "missing.wav" in kaldi(f"! {script} 'my data' missing 2>&1", tmp_path)


def test_script_misses_the_speakers_of_a_model_that_adapts_to_them(work, kaldi, tmp_path):
    shutil.copy(work / "data/test/wav.scp", tmp_path)
    for system in ("base", SAT):
        printed = kaldi(f"{work}/export/{system}/decode.sh --features-only . {system} 2>&1", tmp_path)
        assert ("no utt2spk" in printed) == (system == SAT)


def test_model_on_users_own_features(work, asrkit, kaldi, tmp_path):
    replace(Recognizer.load(work / "exp/base"), front_end=StoredFeatures(13, 0.02)).save(tmp_path / "model")
    assert "no mfcc.conf" in asrkit("export", "model", "kaldi", cwd=tmp_path).stderr
    assert (tmp_path / "kaldi/frame_shift").read_text() == "0.02\n"
    assert "no feats.scp" in kaldi(f"! kaldi/decode.sh {work.parent}/corpus/test out 2>&1", tmp_path)
    kaldi(f"kaldi/decode.sh {work}/data/test out", tmp_path)
    assert table(tmp_path / "out/hyp.txt") == table(work / "hyp/base.txt")


@pytest.fixture
def kaldi_recipe(tmp_path):
    """Make tmp_path a Kaldi recipe's folder."""
    egs = Path(os.environ.get("KALDI_EGS", ""))
    if not (egs / "utils/mkgraph.sh").exists():
        pytest.skip("KALDI_EGS does not name Kaldi's egs/wsj/s5")
    (tmp_path / "local").mkdir()
    for name, target in {"steps": "steps", "utils": "utils", "local/score.sh": "steps/score_kaldi.sh"}.items():
        (tmp_path / name).symlink_to(egs.resolve() / target)
    (tmp_path / "path.sh").write_text('export PATH="$PWD/utils:$PATH"\n')


def test_only_integ_is_steered_off_mllt_and_full_fmllr(work):
    for system in SYSTEMS[:6]:
        training, decoding = ((work / "export" / system / n).read_text() for n in ("final.mat.config", "decode.config"))
        assert ('mllt_iters=""' in training) == ("fmllr_update_type=diag" in decoding) == (system == "integ")


@pytest.mark.usefixtures("kaldi_recipe")
@pytest.mark.parametrize("method", ["mhlda --splice 4 --dim 40", "integ --deltas"])
def test_the_manuals_route_from_alignments_to_an_error_rate(work, kaldi, tmp_path, method):
    shutil.copytree(work / "export/base", tmp_path / "exp/mono_ali")
    for name in ("train", "test"):
        kaldi(f"exp/mono_ali/decode.sh --features-only {work}/data/{name} {name}", tmp_path)
        shutil.copytree(tmp_path / name / "data", tmp_path / "data" / name)
        shutil.copy(tmp_path / name / "utt2spk", tmp_path / "data" / name)
        kaldi(f"utils/utt2spk_to_spk2utt.pl data/{name}/utt2spk >data/{name}/spk2utt", tmp_path)
        kaldi(f"steps/compute_cmvn_stats.sh data/{name}", tmp_path)
    shutil.copytree(work / "export/base/lang", tmp_path / "data/lang")
    page = (ROOT / "docs/transforms.md").read_text("utf-8")
    estimate, train = re.findall(r"```sh\n(.*?)```", page, re.DOTALL)[:2]
    estimate = estimate.replace("mhlda --splice 4 --dim 40", method)
    train = train.replace(" 500 3000 ", " 120 120 ").replace("--config ", "--num-iters 4 --config ")
    functions = f'asrkit() {{ {sys.executable} -m asrkit "$@"; }}\nsleep() {{ :; }}; export -f sleep\n'
    kaldi(functions + estimate + train, tmp_path)
    assert float((tmp_path / "exp/mhlda/decode/scoring_kaldi/best_wer").read_text().split()[1]) < 25
    ours, theirs = (kaldiio.load_mat(str(tmp_path / "exp" / name / "final.mat")) for name in ("transform", "mhlda"))
    assert np.array_equal(ours, theirs) == method.startswith("integ")


@pytest.mark.usefixtures("kaldi_recipe")
def test_stock_scripts(work, awkward, kaldi, tmp_path):
    recognizer, folder = awkward
    shutil.copytree(folder, tmp_path / "exp")
    kaldi(
        f"""exp/decode.sh --features-only {work}/data/dev dev
        utils/validate_lang.pl exp/lang
        utils/mkgraph.sh exp/lang exp exp/graph
        steps/decode.sh --nj 1 --config exp/decode.config exp/graph dev/data exp/decode
        steps/align_si.sh --nj 1 dev/data exp/lang exp ali""",
        tmp_path,
    )
    shard = shard_of(work, "dev")
    assert [path.name for path in (tmp_path / "exp/decode").glob("wer_*")] == ["wer_10_0.0"]
    recognised = table(tmp_path / "exp/decode/scoring_kaldi/penalty_0.0/10.txt")
    # Kaldi's grammar may back off where ours may not, so a close call can go the other way.
    ours = recognizer.recognise(shard).decoding.words
    assert sum(tuple(recognised[clip.id]) != words for clip, words in zip(shard.clips, ours, strict=True)) <= 1
    assert f"Done {len(shard.clips)}, errors on 0" in (tmp_path / "ali/log/align.1.log").read_text()
