"""Time `asrkit transcribe` beside Kaldi's decoders, on one exported model and the same stored MFCCs, at equal WER.

    KALDI_BIN=... KALDI_EGS=... python benchmarks/decoding.py WORK/exp/tri-lda-mllt WORK/corpus/dev OUT

asrkit widens its search until it makes at most 2% more errors than with its defaults, and Kaldi until it makes at most
2% more than that. Both graphs are made first.
"""

import json
import os
import shlex
import shutil
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import click
from kaldi import JOBS, Kaldi
from measure import ASRKIT, Usage, measure, side_by_side, versus
from msgspec import structs

from asrkit.data.datadir import read_data_dir, read_table, write_data_dir
from asrkit.decode.decoder import DecodeConfig
from asrkit.recognizer import Recognizer
from asrkit.scoring import score

# Beams and max_active, in asrkit's units. Each side leans on the limit that serves it better.
OUR_WIDTHS = ((110, 200), (130, 300), (150, 500), (170, 800), (190, 1200), (200, 2000), (200, 3000))
KALDI_WIDTHS = ((95, 1000), (110, 1500), (120, 2000), (130, 3000), (140, 4000), (155, 7000), (175, 7000), (200, 10000))
_TOLERANCE = 1.02


class Run(NamedTuple):
    usage: Usage
    errors: int
    width: tuple[float, int]


class Decoders:
    """A plain model on LDA+MLLT frames, and its export."""

    def __init__(self, model: Path, data: Path, kaldi: Kaldi) -> None:
        self.recognizer, self.kaldi, self.command = Recognizer.load(model), kaldi, shlex.join(ASRKIT)
        self.references = {key: text.split() for key, text in read_table(data / "text").items()}
        write_data_dir(kaldi.folder / "spoken", map(kaldi.plain_wav, read_data_dir(data)))
        model, egs = (shlex.quote(str(Path(each).resolve())) for each in (model, os.environ["KALDI_EGS"]))
        kaldi.run("export", f"ln -sf {egs}/utils .; touch path.sh; {self.command} export {model} exported")
        kaldi.run("exported-graph", "utils/mkgraph.sh exported/lang exported exported/graph")
        kaldi.run(
            "exported-features",
            f"exported/decode.sh --features-only spoken exported_test; utils/split_data.sh exported_test/data {JOBS}",
        )
        self.words = {number: word for word, number in read_table(kaldi.folder / "exported/lang/words.txt").items()}

    def _timed(self, script: str) -> Usage:
        shutil.rmtree(self.kaldi.folder / "heard", ignore_errors=True)
        (self.kaldi.folder / "heard").mkdir()
        return measure(["bash", "-eo", "pipefail", "-c", script], cwd=self.kaldi.folder, env=self.kaldi.environment)

    def _heard(self) -> dict[str, list[str]]:
        tables = map(read_table, self.kaldi.folder.glob("heard/*.txt"))
        return {key: line.split() for table in tables for key, line in table.items()}

    def ours(self, beam: float, max_active: int, lattices: bool) -> Run:
        model = self.kaldi.folder / "narrowed"
        shutil.rmtree(model, ignore_errors=True)
        config = structs.replace(self.recognizer.decode, beam=beam, max_active=max_active)
        replace(self.recognizer, vocabulary=self.recognizer.lexicon, decode=config).save(model)
        options = "--source features --lattices heard/lattices" if lattices else "--source features"
        usage = self._timed(f"{self.command} transcribe narrowed exported_test/data {options} >heard/all.txt")
        return Run(usage, score(self.references, self._heard()).errors, (beam, max_active))

    def theirs(self, beam: float, max_active: int, lattices: bool) -> Run:
        scale = self.recognizer.model.score_scale / 10  # Kaldi's scores are a tenth of ours.
        options = f"--acoustic-scale=0.1 --beam={beam * scale} --max-active={max_active} --allow-partial=true"
        inputs = "exported/final.mdl exported/graph/HCLG.fst ark:-"
        search = f"gmm-decode-faster {options} {inputs}"
        if lattices:
            lattice_beam = self.recognizer.decode.lattice_beam * scale
            search = f"gmm-latgen-faster {options} --lattice-beam={lattice_beam} {inputs} ark:heard/JOB.lat"
        part = f"exported_test/data/split{JOBS}/JOB"
        script = (
            f"apply-cmvn scp:{part}/cmvn.scp scp:{part}/feats.scp ark:- | splice-feats ark:- ark:- | "
            f"transform-feats exported/final.mat ark:- ark:- | {search} ark,t:heard/JOB.txt"
        )
        usage = self._timed(side_by_side(script.replace("JOB", str(job + 1)) for job in range(JOBS)))
        heard = {key: [self.words[number] for number in numbers] for key, numbers in self._heard().items()}
        return Run(usage, score(self.references, heard).errors, (beam, max_active))


def _widened(
    decode: Callable[[float, int, bool], Run], widths: tuple[tuple[float, int], ...], lattices: bool, allowed: float
) -> Run:
    """The first run that is good enough, or else the last."""
    for width in widths:
        click.echo(run := decode(*width, lattices), err=True)
        if run.errors <= allowed:
            break
    return run


def compare(model: Path, data: Path, kaldi: Kaldi) -> Iterator[dict[str, Any]]:
    both, default = Decoders(model, data, kaldi), DecodeConfig()
    allowed = _TOLERANCE * both.ours(default.beam, default.max_active, lattices=True).errors  # It fills the caches.
    for work, lattices in (("decoding", False), ("decoding with lattices", True)):
        ours = _widened(both.ours, OUR_WIDTHS, lattices, allowed)
        theirs = _widened(both.theirs, KALDI_WIDTHS, lattices, _TOLERANCE * ours.errors)
        yield {
            "work": work,
            **versus(ours.usage, theirs.usage),
            **{"errors": ours.errors, "peer_errors": theirs.errors, "width": ours.width, "peer_width": theirs.width},
        }


@click.command(help=__doc__)
@click.argument("model", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("data", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("out", type=click.Path(file_okay=False, path_type=Path))
def main(model: Path, data: Path, out: Path) -> None:
    for row in compare(model, data, Kaldi(out)):
        click.echo(json.dumps(row))


if __name__ == "__main__":
    main()
