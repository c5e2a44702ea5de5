"""A CTC head on the frozen encoder, against a finished run of asrkit's with the same speakers, lexicon and grammar.

    ./run.sh --recipe an4 --folds 3 --front-end ENCODER --work-dir WORK
    python benchmarks/encoder_ctc.py WORK CACHE

The head gives phones, from all of one layer's dimensions. The run's development speakers choose its layer, whether it
is linear or has a hidden layer, its epochs and the word penalty; it is then trained again with them. The grammar must
be flat or of one word. CACHE keeps the hidden states.
"""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import click
import numba
import numpy as np
import torch
from torch import nn

import asrkit
from asrkit.data.datadir import Utterance, read_data_dir, read_table
from asrkit.io.audio import read_audio
from asrkit.lang.lexicon import Lexicon, phones_of, read_lexicon
from asrkit.scoring import count_errors

PENALTIES = (0.0, 2.0, 4.0, 7.0)
SEARCH_EPOCHS, MOST_EPOCHS, CHECK_EVERY, BATCH, HIDDEN = 6, 24, 3, 8, 256


class Head(NamedTuple):
    layer: int
    hidden: int  # 0 for a linear head


class WordLoop:
    """CTC states: state 0 is the blank between words, and each pronunciation has its phones with blanks between."""

    def __init__(self, lexicon: Lexicon, isolated: bool) -> None:
        self.units, self.isolated = {phone: index for index, phone in enumerate(phones_of(lexicon))}, isolated
        labels, self.words, firsts = [0], [""], [False]
        for word, pronunciations in lexicon.items():
            for entry in pronunciations:
                own = [label for phone in entry.phones for label in (self.units[phone], 0)][:-1]
                labels += own
                firsts += [True] + [False] * (len(own) - 1)
                self.words += [""] * (len(own) - 1) + [word]
        self.graph = np.array(labels), np.array(firsts), np.array([bool(word) for word in self.words])

    def decode(self, log_probabilities: np.ndarray, penalty: float) -> list[str]:
        path = _viterbi(log_probabilities, *self.graph, 1e4 if self.isolated else penalty, self.isolated)
        return [self.words[state] for state in path[np.diff(path, prepend=-1) != 0] if self.words[state]]


@numba.njit
def _viterbi(scores, labels, is_first, is_last, penalty, needs_word):
    """The last state is a second blank, which follows words."""
    count, lasts = len(labels), np.flatnonzero(is_last)
    best, back = np.full(count + 1, -np.inf), np.zeros((len(scores), count + 1), np.int64)
    best[0] = 0
    for frame in range(len(scores)):
        new, ended = np.empty(count + 1), lasts[np.argsort(-best[lasts])]
        for state in range(count + 1):
            source, value = state, best[state]
            if state == count:
                if best[ended[0]] > value:
                    source, value = ended[0], best[ended[0]]
            elif is_first[state]:
                other = 0
                while other < len(ended) - 1 and labels[ended[other]] == labels[state]:
                    other += 1
                for before in (0, count, ended[other]):
                    if best[before] - penalty > value:
                        source, value = before, best[before] - penalty
            elif state:
                may_skip = labels[state] != 0 and labels[state] != labels[state - 2]
                for before in range(state - 2 if may_skip else state - 1, state):
                    if best[before] > value:
                        source, value = before, best[before]
            new[state], back[frame, state] = value + scores[frame, labels[state] if state < count else 0], source
        best = new
    state, path = count, np.zeros(len(scores), np.int64)
    for end in lasts:
        if best[end] > best[state]:
            state = end
    if not needs_word and best[0] > best[state]:
        state = 0
    for frame in range(len(scores) - 1, -1, -1):
        path[frame], state = state % count, back[frame, state]
    return path


class Study:
    def __init__(self, utterances: Sequence[Utterance], lexicon: Lexicon, isolated: bool, encoder, cache: Path) -> None:
        self.lexicon, self.loop, self.layers, self.states = lexicon, WordLoop(lexicon, isolated), encoder.layers, {}
        cache.mkdir(parents=True, exist_ok=True)
        for each in utterances:
            if not (path := cache / f"{each.id}.npy").exists():
                states = np.concatenate(list(encoder.hidden_states(read_audio(each.audio, encoder.sample_rate))))
                np.save(path, states.astype(np.float16).reshape(len(states), len(self.layers), -1).swapaxes(0, 1))
            self.states[each.id] = np.load(path, mmap_mode="r")

    def frames(self, utterances: Sequence[Utterance], layer: int) -> list[torch.Tensor]:
        return [torch.tensor(self.states[each.id][self.layers.index(layer)]).float() for each in utterances]

    def train(self, utterances: Sequence[Utterance], head: Head, epochs: int) -> Iterator[tuple[int, nn.Module]]:
        """The model after every few epochs. Its input is standardised, and its learning rate falls with each epoch."""
        torch.manual_seed(0)
        frames, n_units = self.frames(utterances, head.layer), len(self.loop.units)
        spelled = ([p for word in each.words for p in self.lexicon[word][0].phones] for each in utterances)
        targets = [torch.tensor([self.loop.units[phone] for phone in phones]) for phones in spelled]
        width = frames[0].shape[1]
        layers = [nn.Linear(width, head.hidden), nn.ReLU(), nn.Dropout(0.2)] if head.hidden else []
        model = nn.Sequential(
            nn.BatchNorm1d(width, affine=False), *layers, nn.Linear(head.hidden or width, n_units), nn.LogSoftmax(1)
        )
        optimiser = torch.optim.AdamW(model.parameters(), 3e-3, weight_decay=0.05, fused=True)
        schedule = torch.optim.lr_scheduler.ExponentialLR(optimiser, 0.88)
        for epoch in range(1, epochs + 1):
            model.train()
            for batch in torch.randperm(len(frames)).split(BATCH):
                inputs, wanted = [frames[n] for n in batch], [targets[n] for n in batch]
                lengths = [*map(len, inputs)]
                outputs = nn.utils.rnn.pad_sequence(model(torch.cat(inputs)).split(lengths))
                loss = nn.functional.ctc_loss(outputs, torch.cat(wanted), lengths, [*map(len, wanted)], 0, "sum", True)
                optimiser.zero_grad()
                loss.backward()
                optimiser.step()
            schedule.step()
            if epoch % CHECK_EVERY == 0:
                yield epoch, model.eval()

    def recognise(self, model: nn.Module, layer: int, utterances: Sequence[Utterance], penalties: Sequence[float]):
        """For each penalty, each utterance's words."""
        with torch.no_grad():
            scores = [model(frames).numpy() for frames in self.frames(utterances, layer)]
        return [[self.loop.decode(own, penalty) for own in scores] for penalty in penalties]

    def trials(self, train: Sequence[Utterance], dev: Sequence[Utterance], head: Head, epochs: int) -> list[tuple]:
        """Rows of errors, epochs, penalty and head."""
        penalties, rows = PENALTIES[:1] if self.loop.isolated else PENALTIES, []
        for epoch, model in self.train(train, head, epochs):
            for penalty, found in zip(penalties, self.recognise(model, head.layer, dev, penalties), strict=True):
                errors = sum(count_errors(each.words, words) for each, words in zip(dev, found, strict=True))
                rows.append((errors, epoch, penalty, head))
        return rows

    def hypotheses(self, train: Sequence[Utterance], test: Sequence[Utterance]) -> dict[str, list[str]]:
        speakers = sorted({each.speaker for each in train})
        count = max(1, round(0.2 * len(speakers)))
        held = {speakers[(2 * index + 1) * len(speakers) // (2 * count)] for index in range(count)}
        rest, dev = ([each for each in train if (each.speaker in held) == side] for side in (False, True))
        by_layer = {layer: min(self.trials(rest, dev, Head(layer, 0), SEARCH_EPOCHS))[0] for layer in self.layers}
        layer = min(by_layer, key=by_layer.get)
        finalists = [min(self.trials(rest, dev, Head(layer, hidden), MOST_EPOCHS)) for hidden in (0, HIDDEN)]
        _, epochs, penalty, head = min(finalists)
        click.echo(f"Development errors by layer: {by_layer}; then {finalists}", err=True)
        *_, (_, model) = self.train(train, head, epochs)
        return dict(zip((each.id for each in test), self.recognise(model, layer, test, [penalty])[0], strict=True))


@click.command(help=__doc__)
@click.argument("work", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("cache", type=click.Path(file_okay=False, path_type=Path))
@click.option("--layers", default="3,5,7,9,11", help="Those to choose from.")
def main(work: Path, cache: Path, layers: str) -> None:
    corpus, run = work / "corpus", json.loads((work / "results.json").read_text())["run"]
    pool = {each.id: each for table in sorted(corpus.glob("*/text")) for each in read_data_dir(table.parent)}
    encoder = asrkit.EncoderFrontEnd.unreduced(run["settings"]["front_end"], [*map(int, layers.split(","))])
    lexicon, isolated = read_lexicon(corpus / "lexicon.txt"), not (corpus / "lm.arpa").exists()
    study, found = Study(pool.values(), lexicon, isolated, encoder, cache), {}
    ours = {key: text.split() for key, text in read_table(work / "hyp/best.txt").items()}
    names, folds = sorted({pool[key].speaker for key in ours}), run["folds"] or 1
    for fold in range(folds):
        tested = set(names[fold::folds])
        test = [pool[key] for key in ours if pool[key].speaker in tested]
        found |= study.hypotheses([each for each in pool.values() if each.speaker not in tested], test)
    references, speakers = {key: pool[key].words for key in found}, {key: pool[key].speaker for key in found}
    ctc, best = (asrkit.score(references, each, speakers) for each in (found, ours))
    change = asrkit.compare(best, ctc)
    click.echo(
        f"{ctc} CTC\n{best} best: {change.difference:+.2f} ({change.interval[0]:+.2f}, {change.interval[1]:+.2f})"
    )


if __name__ == "__main__":
    main()
