"""What a run leaves for its user: Kaldi matrices and model folders, and the earlier corpus's kept safe."""

from dataclasses import replace
from pathlib import Path

from asrkit.corpus.corpus import Corpus
from asrkit.data.datadir import read_table
from asrkit.export.matrix import write_kaldi_matrix
from asrkit.features.mfcc import MfccConfig, kaldi_mfcc_conf
from asrkit.io.files import write_text
from asrkit.io.owned import set_aside
from asrkit.progress import log
from asrkit.recipe.experiment import Experiment
from asrkit.recognizer import TUNED, Tuned, load_speakers, write_json
from asrkit.systems.system import System
from asrkit.training.enrolment import SPEAKERS_FILE
from asrkit.transforms.methods import Integration
from asrkit.workdir.lock import PRODUCTS
from asrkit.workdir.steps import StepResult

_SAME_CORPUS_SHARE = 0.5


def keep_other_corpus(corpus: Corpus) -> None:
    """Set aside a work folder's models and results if most of the speech that they came from is not in this run."""
    root = corpus.work.root
    products = [name for name in PRODUCTS if (root / name).exists()]
    if not products or not (root / "data/train/text").exists():
        return
    texts = read_table(root / "data/train/text")
    paths = set(read_table(path).values()) if (path := root / "data/train/wav.scp").exists() else set()
    same = [
        each
        for each in corpus.sets["train"].utterances
        if texts.get(each.id) == " ".join(each.words or ())
        and (not each.audio or each.audio.piped or each.audio.path in paths)
    ]
    if len(same) <= _SAME_CORPUS_SHARE * len(texts):
        kept = set_aside(root, products)
        log.warning(f"{root} held the models and results of other training data. They are now in {kept}.")


def fold_prefix(experiment: Experiment) -> str:
    return f"folds/{experiment.split.fold}/" if experiment.split.fold else ""


def publish_transform(experiment: Experiment, system: System, is_wanted: bool) -> None:
    """transforms/<system>/final.mat, with Kaldi's option files. If the stage `is_wanted`, say how the estimate went."""
    transform, front_end = experiment.builder.transform(system), experiment.builder.front_end(system)

    def make(folder: Path) -> None:
        write_kaldi_matrix(
            folder / "final.mat", transform.pipeline, redundant=isinstance(system.transform, Integration)
        )
        if isinstance(front_end, MfccConfig):
            write_text(folder / "mfcc.conf", kaldi_mfcc_conf(front_end))

    place, (rows, columns) = f"{experiment.space.prefix}transforms/{system.name}", transform.fitted.matrix.shape
    experiment.space.work.step(place, [transform.pipeline, front_end.description()], make)
    if is_wanted:
        experiment.space.announce(f"{system.name}: {columns} to {rows} dimensions, in {place}/final.mat")
        for optimisation in transform.fitted.optimisations:
            log.info(f"  {optimisation}")


def save_untuned(experiment: Experiment, name: str, system: System) -> StepResult:
    """exp/<name>, without the weights that tuning chose."""
    builder, place = experiment.builder, f"{fold_prefix(experiment)}exp/{name}"
    model, decode = builder.in_language(system, builder.words()), experiment.system(name).decode
    enrolled = experiment.test.decode(system) if system.mllr else None

    def make(folder: Path) -> None:
        speakers = load_speakers(enrolled.folder / SPEAKERS_FILE) if enrolled else None
        replace(model.load(), decode=decode, speakers=speakers).save(folder)
        builder.space.work.discard(f"{place}/tuned")

    return builder.space.work.step(place, [model.key, enrolled.key if enrolled else None, decode], make)


def save_model(experiment: Experiment, name: str) -> StepResult:
    """exp/<name>, complete."""
    system, place = experiment.tuned(name).system, f"{fold_prefix(experiment)}exp/{name}"
    saved, weights = save_untuned(experiment, name, system), Tuned(system.decode.lm_weight, system.decode.word_penalty)

    def make(folder: Path) -> None:
        write_json(folder / TUNED, weights)

    return experiment.space.work.step(f"{place}/tuned", [saved.key, weights], make, place)
