"""Pretrained encoders, on tiny random configurations. CI also runs a real one, in .ci/encoder.py."""

import json
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from recipe_runs import QUICK, inputs_of, rewrite, run, transcripts

import asrkit as api
from asrkit.cli.features import features
from asrkit.data.datadir import read_data_dir, write_data_dir
from asrkit.encoder import checkpoint as checkpoints
from asrkit.encoder.checkpoint import find_checkpoint
from asrkit.errors import AsrkitError
from asrkit.features.encoder import EncoderFrontEnd, joined
from asrkit.features.extraction import all_features
from asrkit.features.mfcc import MfccConfig
from asrkit.io.archives import read_matrices
from asrkit.io.audio import AudioConfig
from asrkit.jobs import Jobs
from asrkit.steps.features import extract_features
from asrkit.training.layer_choice import shallowest_of_best
from asrkit.training.reduction import principal_components

torch = pytest.importorskip("torch", reason="the extra `encoder` is not installed")
transformers = pytest.importorskip("transformers", reason="the extra `encoder` is not installed")

from asrkit.encoder import network  # noqa: E402

SIZES = {"hidden_size": 32, "num_hidden_layers": 3, "num_attention_heads": 2, "intermediate_size": 48}
WAVEFORM = SIZES | {"conv_dim": [16] * 7, "num_conv_pos_embeddings": 16, "num_conv_pos_embedding_groups": 2}
LARGE_STYLE = {"do_stable_layer_norm": True, "feat_extract_norm": "layer", "conv_bias": True}
WHISPER = {"d_model": 32, "encoder_layers": 3, "decoder_layers": 1, "encoder_ffn_dim": 48, "decoder_ffn_dim": 8}
ARCHITECTURES = {
    "wav2vec2": ("Wav2Vec2ForCTC", WAVEFORM),
    "xls-r": ("Wav2Vec2ForPreTraining", WAVEFORM | LARGE_STYLE),
    "mms": ("Wav2Vec2ForCTC", WAVEFORM | LARGE_STYLE | {"adapter_attn_dim": 4}),
    "hubert": ("HubertModel", WAVEFORM),
    "wavlm": ("WavLMModel", WAVEFORM),
    "w2v-bert": ("Wav2Vec2BertModel", SIZES),
    "whisper": (
        "WhisperForConditionalGeneration",
        WHISPER | {"encoder_attention_heads": 2, "decoder_attention_heads": 2, "max_source_positions": 101},
    ),
}
NOISE = np.random.default_rng(0).normal(0, 3000, 32320).astype(np.float32)


def save_tiny(architecture, folder, **options):
    name, settings = ARCHITECTURES[architecture]
    torch.manual_seed(0)
    model_class = getattr(transformers, name)
    model = model_class(model_class.config_class(**settings)).eval()
    model.save_pretrained(folder, **options)
    return model


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wav2vec2")
    save_tiny("wav2vec2", folder)
    return folder


def states_of(folder, samples, layers, **options):
    encoder = network.Network(find_checkpoint(str(folder)), max(layers), **options)
    return np.concatenate(list(encoder.hidden_states(samples, layers)))


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_hidden_states_equal_those_of_transformers(architecture, tmp_path):
    model, samples = save_tiny(architecture, tmp_path, max_shard_size="60KB").base_model, NOISE
    if architecture == "whisper":
        model, extractor = model.encoder, transformers.WhisperFeatureExtractor()
    elif architecture == "w2v-bert":
        extractor = transformers.SeamlessM4TFeatureExtractor()
    else:
        extractor = transformers.Wav2Vec2FeatureExtractor()
    inputs = extractor(samples / 32768, sampling_rate=16000, padding=False, return_tensors="pt")
    with torch.inference_mode():
        expected = torch.cat(model(inputs[model.main_input_name], output_hidden_states=True).hidden_states[1:3], 2)[0]
    exact = states_of(tmp_path, samples, [1, 2], bfloat16=False)
    np.testing.assert_allclose(exact, expected, atol=2e-4)
    assert np.linalg.norm(states_of(tmp_path, samples, [1, 2]) - exact) < 0.03 * np.linalg.norm(exact)

    front_end = EncoderFrontEnd.unreduced(str(tmp_path))
    for length in (0, 399, 400, 561, 1000, 70_001):
        samples = np.resize(NOISE, length)
        assert front_end.compute_batch([samples])[0].shape == (len(MfccConfig().compute(samples)), 32)
    assert np.isfinite(front_end.compute(np.zeros(4000, np.float32))).all()


@pytest.mark.parametrize("length", [16_080, 16_400, 29_000, 100_000])
def test_windows_of_long_audio_join_without_gap_or_overlap(tiny, monkeypatch, length):
    def first_samples(self, waveform, layers):
        assert len(waveform) <= 50 * 320 + 400
        return 32768 * waveform[: len(waveform) - 399 : 320, None]

    monkeypatch.setattr(network, "_WINDOW_FRAMES", 50)
    monkeypatch.setattr(network.Network, "_encode", first_samples)
    assert states_of(tiny, np.arange(length, dtype=np.float32), [1])[:, 0].tolist() == [*range(0, length - 399, 320)]


def test_frames_lie_at_the_times_of_mfccs(tiny):
    front_end, centres = EncoderFrontEnd.unreduced(str(tiny)), 200 + 320 * np.arange(5.0)[:, None]
    np.testing.assert_allclose(front_end.interpolated(centres, 9)[:, 0], 200 + 160 * np.arange(9), atol=1e-3)
    narrowband = replace(front_end, sample_rate=8000)
    assert len(narrowband.compute(NOISE)) == len(MfccConfig(sample_rate=8000).compute(NOISE))


def test_a_result_is_the_same_in_any_batch_and_on_any_thread(tiny, tiny_corpus):
    front_end, utterances = EncoderFrontEnd.unreduced(str(tiny)), read_data_dir(tiny_corpus / "test")[:30]
    together = list(all_features(utterances, front_end, AudioConfig(), Jobs(2)))
    (alone,) = all_features(utterances[17:18], front_end, AudioConfig(), Jobs(1))
    np.testing.assert_array_equal(together[17], alone)


def test_joined_front_ends_give_each_ones_columns(tiny):
    rng = np.random.default_rng(0)
    members = [
        replace(EncoderFrontEnd.unreduced(str(tiny), layers), projection=rng.random((4, 32 * len(layers) + 1), "f"))
        for layers in ([3, 1], [2], [1])
    ]
    apart = np.hstack([member.compute(NOISE) for member in members])
    np.testing.assert_allclose(joined(members).compute(NOISE), apart, atol=1e-4)


def test_principal_components_are_white_and_leave_out_empty_directions():
    rng = np.random.default_rng(0)
    frames = rng.normal(5, [1, 30, 2, 1, 3], (2000, 5))
    frames[:, 3] = frames[:, 0]
    projection = principal_components(np.split(frames, 2), 128)
    reduced = frames @ projection[:, :-1].T + projection[:, -1]
    np.testing.assert_allclose(reduced.T @ reduced / 2000, np.eye(4), atol=1e-3)
    assert np.abs(projection[0, :-1]).argmax() == 1


def test_a_deeper_layer_must_win_beyond_chance():
    assert shallowest_of_best([400, 300, 205, 200, 195, 198, 300]) == 3
    assert shallowest_of_best([400, 300, 200, 100]) == 3
    assert shallowest_of_best([7]) == 0


def test_extraction_resumes_after_a_kill(tiny, tiny_corpus, tmp_path, monkeypatch):
    front_end, calls, compute = EncoderFrontEnd.unreduced(str(tiny)), [], EncoderFrontEnd.compute
    write_data_dir(data := tmp_path / "data", read_data_dir(tiny_corpus / "test")[:40])
    extract_features(data, tmp_path / "whole", front_end, AudioConfig(), Jobs(1))

    def failing_once(self, samples):
        calls.append(len(samples))
        if len(calls) == 30:
            raise MemoryError
        return compute(self, samples)

    monkeypatch.setattr(EncoderFrontEnd, "compute", failing_once)
    with pytest.raises(MemoryError):
        extract_features(data, tmp_path / "out", front_end, AudioConfig(), Jobs(1))
    (checkpoint,) = (tmp_path / "out").iterdir()
    checkpoint.write_bytes(checkpoint.read_bytes()[:-100])
    extract_features(data, tmp_path / "out", front_end, AudioConfig(), Jobs(1))
    assert len(calls) < 50 and not checkpoint.exists()
    assert (tmp_path / "out/feats.ark").read_bytes() == (tmp_path / "whole/feats.ark").read_bytes()


@pytest.fixture(scope="module")
def few_words(tiny_corpus, tmp_path_factory):
    folder = tmp_path_factory.mktemp("few")
    for name, step in {"train": 3, "test": 4}.items():
        write_data_dir(folder / name, read_data_dir(tiny_corpus / name)[::step])
    return inputs_of(folder, ("train", "test"), lexicon=tiny_corpus / "lexicon.txt")


def test_folds_share_one_pass_and_learn_nothing_from_their_test_speakers(tiny, few_words, tmp_path, monkeypatch):
    lengths, encode = [], network.Network.hidden_states
    monkeypatch.setattr(network.Network, "hidden_states", lambda *given: lengths.append(given[2]) or encode(*given))
    inputs, settings = few_words, {"front_end": str(tiny), "folds": 2, "stage": 1}
    recipe = run(tmp_path / "work", inputs, **settings)
    count = sum(len(data.utterances) for data in recipe.corpus.sets.values())
    assert count < len(lengths) <= 2 * count  # Once for the choice, and once for the features.
    assert len(list((tmp_path / "work/data").glob("train@*/feats.ark"))) == 2
    lengths.clear()
    run(tmp_path / "work", inputs, **settings)
    assert not lengths

    first = recipe.grid.firsts[0]
    tested, other_audio = first.split.test.speakers, next(iter(first.split.train)).audio
    spoiled = {
        name: rewrite(folder, tmp_path / name, lambda u: u._replace(audio=other_audio) if u.speaker in tested else u)
        for name, folder in inputs.sets.items()
    }
    again = run(tmp_path / "spoiled", replace(inputs, sets=spoiled), **settings | {"stage": 0}).grid.firsts[0]
    assert again.base().front_end.description() == first.base().front_end.description()


@pytest.fixture(scope="module")
def trained(tiny, few_words, tmp_path_factory):
    work = tmp_path_factory.mktemp("work")
    run(
        work,
        few_words,
        7,
        front_end=str(tiny),
        systems=["base", "integ-mllr-unsupervised", "best-adapted"],
    )
    return work


def test_a_model_folder_gives_the_recipes_hypotheses(trained, tiny, few_words):
    heard = {each.id: tuple(each.text.split()) for each in api.transcribe(trained / "exp/base", few_words.sets["test"])}
    assert heard == transcripts(trained / "hyp/base.txt")
    assert all(each.phones for each in api.align(trained / "exp/best-adapted", few_words.sets["test"]))
    assert str(tiny.parent) not in (trained / "results.json").read_text()


def test_the_export_decodes_in_kaldi(trained, few_words, tmp_path, kaldi):
    arguments = few_words.sets["test"], tmp_path / "data", "--front-end", trained / "exp/base"
    features.main(list(map(str, arguments)), standalone_mode=False)
    (stored,) = (trained / "data").glob("test@*/feats.ark")
    np.testing.assert_equal(dict(read_matrices(tmp_path / "data/feats.ark")), dict(read_matrices(stored)))
    kaldi(f"{trained}/export/base/decode.sh {tmp_path}/data {tmp_path}/out")
    ours, theirs = transcripts(trained / "hyp/base.txt"), transcripts(tmp_path / "out/hyp.txt")
    assert sum(theirs[key] == words for key, words in ours.items()) >= 0.9 * len(ours)


def test_a_model_refuses_another_encoder_or_projection(trained, tiny, tmp_path):
    model, encoder = (
        shutil.copytree(trained / "exp/base", tmp_path / "model"),
        shutil.copytree(tiny, tmp_path / "moved"),
    )
    manifest = model / "model.json"
    manifest.write_text(manifest.read_text().replace(str(tiny), str(encoder)))
    (encoder / "preprocessor_config.json").write_text('{"do_normalize": false}')
    with pytest.raises(AsrkitError, match="no longer the encoder"):
        api.Recognizer.load(model).front_end.compute(NOISE)
    (model / "front_end.npz").unlink()
    with pytest.raises(AsrkitError, match=r"front_end\.npz is missing"):
        api.Recognizer.load(model)


def test_python_trains_on_given_layers_of_narrowband_audio(tiny, tiny_corpus, tmp_path):
    import soundfile
    import soxr

    def narrowband(utterance):
        path = tmp_path / f"{utterance.id}.wav"
        soundfile.write(path, soxr.resample(*soundfile.read(utterance.audio.path), 8000), 8000)
        return utterance._replace(audio=utterance.audio._replace(path=str(path)))

    data, settings = rewrite(tiny_corpus / "dev", tmp_path / "data", narrowband), tmp_path / "settings.toml"
    settings.write_text(QUICK.read_text() + "[encoder]\nlayers = [1, 3]\ndim = 20\n")
    model = api.train(data, tiny_corpus / "lexicon.txt", settings=settings, front_end=tiny)
    assert (model.front_end.layers, model.front_end.dim, model.front_end.sample_rate) == ((1, 3), 20, 8000)
    assert all(each.text and not each.error for each in api.transcribe(model, data))


def test_a_checkpoint_cannot_name_code(tiny, tmp_path):
    folder = shutil.copytree(tiny, tmp_path / "encoder")
    (folder / "own.py").write_text("raise SystemExit('The folder ran its code.')")
    additions = {
        "auto_map": {"AutoModel": "own.Model"},
        "transformers_weights": "own.bin",
        "attn_implementation": "own",
    }
    (folder / "config.json").write_text(json.dumps(json.loads((tiny / "config.json").read_text()) | additions))
    np.testing.assert_array_equal(states_of(folder, NOISE, [1]), states_of(tiny, NOISE, [1]))
    (folder / "model.safetensors").rename(folder / "pytorch_model.bin")
    with pytest.raises(AsrkitError, match=r"needs config\.json and model\.safetensors"):
        find_checkpoint(str(folder))


@pytest.mark.parametrize(
    ("file", "change", "message"),
    [
        ("config.json", lambda data: data.replace(b'"wav2vec2"', b'"bert"'), "a model of type bert"),
        ("config.json", lambda data: data[:-9], "config.json"),
        ("config.json", lambda data: data.replace(b'"num_hidden_layers": 3', b'"num_hidden_layers": 8'), "lack"),
        ("config.json", lambda data: data.replace(b'"gelu"', b'"other"'), "config.json is at fault"),
        ("model.safetensors", lambda data: data[:-9], "download the encoder again"),
    ],
)
def test_a_damaged_encoder_gets_a_message(tiny, tmp_path, file, change, message):
    path = shutil.copytree(tiny, tmp_path / "encoder") / file
    path.write_bytes(change(path.read_bytes()))
    with pytest.raises(AsrkitError, match=message):
        EncoderFrontEnd.unreduced(str(path.parent)).compute(NOISE)


def test_a_cached_encoder_needs_no_network_and_another_gets_a_message(tiny, tmp_path, monkeypatch):
    from huggingface_hub import constants

    commit, repository = "a" * 40, tmp_path / "models--owner--tiny"
    shutil.copytree(tiny, repository / "snapshots" / commit)
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text(commit)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert EncoderFrontEnd.unreduced("owner/tiny").revision == commit
    (repository / "refs/main").write_text("b" * 40)
    assert find_checkpoint("owner/tiny", commit).revision == find_checkpoint(f"owner/tiny@{commit}").revision == commit
    for name, message in {"owner/other": "could not be downloaded", "a/b/c": "no folder", "./no": "no such"}.items():
        with pytest.raises(AsrkitError, match=message):
            find_checkpoint(name)
    monkeypatch.setattr(checkpoints.importlib.util, "find_spec", lambda name: None)
    with pytest.raises(AsrkitError, match=r"asrkit\[encoder\]"):
        find_checkpoint("owner/tiny")


def test_nothing_else_imports_torch(trained):
    script = f"import asrkit, sys; asrkit.train; asrkit.Recognizer.load('{trained}/exp/base'); print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert "asrkit.features.encoder" in modules and not {"torch", "transformers", "huggingface_hub"} & set(modules)
