"""A Kaldi experiment folder."""

import gzip
import shutil
import tempfile
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from asrkit.errors import AsrkitError
from asrkit.export.hmm import encode_fmllr_basis, encode_model, format_tree, state_triples, transition_ids
from asrkit.export.lang import ACOUSTIC_SCALE, write_lang
from asrkit.export.matrix import REDUNDANT_ROWS, has_dependent_rows, write_kaldi_matrix
from asrkit.features.mfcc import MfccConfig, kaldi_mfcc_conf
from asrkit.io.archives import write_archive
from asrkit.io.files import atomic_write, write_text
from asrkit.io.owned import refuse_filled
from asrkit.model.acoustic import AcousticModel
from asrkit.model.align import Alignment
from asrkit.model.shards import Shard
from asrkit.progress import log
from asrkit.recognizer import Recognizer

SCRIPT_TEMPLATE = Path(__file__).with_name("decode.sh")
_KALDI_MAX_ACTIVE = 7000  # The default of steps/decode.sh.
_HOW_TO_GET_FEATURES = "Give Kaldi a feats.scp: your own, or from `asrkit features --front-end MODEL_FOLDER`."


def export_obstacle(recognizer: Recognizer) -> str | None:
    """Why Kaldi cannot hold this model."""
    if len(recognizer.model.streams) > 1:
        return "it averages the scores of several models, which a Kaldi model cannot do. Export those models instead"
    return None


def export_model(model: Path | str, out: Path | str) -> None:
    """Write the model folder `model` as a Kaldi experiment folder `out`, which must be new or empty."""
    model, out = Path(model), Path(out)
    recognizer = Recognizer.load(model)
    if reason := export_obstacle(recognizer):
        raise AsrkitError(f"{model}: cannot be exported, as {reason}.")
    refuse_filled(out)
    out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=out) as name:
        scratch = Path(name)
        write_lang(scratch / "lang", recognizer)
        write_experiment(scratch, recognizer, str(model))
        for path in list(scratch.iterdir()):
            path.rename(out / path.name)


def write_experiment(folder: Path, recognizer: Recognizer, name: str) -> None:
    """Write the rest of a folder that already has its `lang`. `name` is for messages."""
    model, adaptation, front_end = recognizer.model, recognizer.adaptation, recognizer.front_end
    pipeline = model.pipeline
    write_kaldi_matrix(folder / "final.mat", pipeline)
    if has_dependent_rows(pipeline.matrix):
        log.info(f"{name} has a singular covariance. {REDUNDANT_ROWS} Its decode.config and final.mat.config do.")
    write_text(folder / "frame_shift", f"{front_end.frame_shift:g}\n")
    if not isinstance(front_end, MfccConfig):
        log.info(f"{name} was not trained on MFCCs, so it has no mfcc.conf. {_HOW_TO_GET_FEATURES}")
    else:
        write_text(folder / "mfcc.conf", kaldi_mfcc_conf(front_end))
        if front_end.backend != "kaldi":
            log.info(f"{name} was trained on {front_end.backend} MFCCs. Expect more errors on Kaldi's, which differ.")

    if recognizer.decode.options(adaptation.model if adaptation else model).duration_weight:
        log.info(f"{name} also scores phone durations, which Kaldi cannot. Its error rate there will differ.")

    models = {"final.mdl": adaptation.model, "final.alimdl": model} if adaptation else {"final.mdl": model}
    for file, each in models.items():
        with atomic_write(folder / file) as stream:
            stream.write(encode_model(each))
    if adaptation and len(adaptation.prior.basis):
        with atomic_write(folder / "fmllr.basis") as stream:
            stream.write(encode_fmllr_basis(adaptation.prior))
    write_text(folder / "tree", format_tree(model.tree, len(model.phones)))
    shutil.copyfile(folder / "lang/phones.txt", folder / "phones.txt")
    if speakers := recognizer.speakers:
        names = sorted(speakers)
        matrices = (speakers[speaker].matrices[0].astype(np.float32) for speaker in names)
        offsets = write_archive(folder / "mllr.ark", zip(names, matrices, strict=True))
        write_text(folder / "mllr.scp", "".join(map("{} mllr.ark:{}\n".format, names, offsets)))

    write_text(folder / "decode.config", _decode_config(recognizer))
    adapts = "none" if not adaptation else "spk" if adaptation.per_speaker else "utt"
    script = SCRIPT_TEMPLATE.read_text("utf-8")
    write_text(folder / "decode.sh", script.replace("@CMN@", pipeline.cmn).replace("@FMLLR@", adapts))
    (folder / "decode.sh").chmod(0o755)


def _decode_config(recognizer: Recognizer) -> str:
    options, weight = recognizer.decode.options(recognizer.model), round(1 / ACOUSTIC_SCALE)
    fmllr = "diag" if has_dependent_rows(recognizer.model.pipeline.matrix) else "full"
    return (
        f"acwt={ACOUSTIC_SCALE}\n"
        f"beam={options.beam * ACOUSTIC_SCALE:g}\n"
        f"max_active={max(options.max_active, _KALDI_MAX_ACTIVE)}\n"
        f"fmllr_update_type={fmllr}\n"
        # The weights are tuned already, and Kaldi's scoring would choose them again on the test set.
        f'scoring_opts="--min-lmwt {weight} --max-lmwt {weight} --word-ins-penalty 0.0"\n'
    )


def write_alignments(folder: Path, model: AcousticModel, aligned: Iterable[tuple[Shard, Alignment]]) -> None:
    """Write `ali.1.gz` and `num_jobs`. The alignments may come from any model with the same phones."""
    triples = state_triples(model)
    table: dict[str, np.ndarray] = {}
    for shard, alignment in aligned:
        ids = np.split(transition_ids(alignment.labels, shard.bounds, model.tree, triples), shard.bounds[1:-1])
        table |= {clip.id: own for clip, own in zip(shard.clips, ids, strict=True) if own.any()}
    plain = folder / "ali.1"
    write_archive(plain, sorted(table.items()))
    with plain.open("rb") as source, gzip.GzipFile(folder / "ali.1.gz", "wb", compresslevel=1, mtime=0) as target:
        shutil.copyfileobj(source, target)
    plain.unlink()
    write_text(folder / "num_jobs", "1\n")
