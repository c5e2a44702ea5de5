"""The speech that a model learns from, and the place where its steps are kept."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from asrkit.corpus.speech import Speech
from asrkit.corpus.vocabulary import Vocabulary
from asrkit.features.front_end import FrontEnd
from asrkit.features.perturbation import Perturbation
from asrkit.jobs import Jobs
from asrkit.model.acoustic import AcousticModel
from asrkit.model.shards import RESIDENT_FRAMES, Shard, make_shards
from asrkit.progress import log
from asrkit.workdir.digests import digest
from asrkit.workdir.steps import Make, StepResult, WorkDir

MODEL_FILE = "acoustic.npz"
LEXICON_FILE = "lexiconp.txt"  # Of a model whose phones are its own.


@dataclass(frozen=True, eq=False)
class Workspace:
    """A part of the work folder. Workspaces made from one another hold one training set in memory between them."""

    work: WorkDir
    jobs: Jobs
    prefix: str = ""  # of its folders
    notes: tuple[str, ...] = ()  # for messages, such as "fold 2"
    resident: dict[str, list[Shard]] = field(default_factory=dict)

    def within(self, folder: str, note: str) -> "Workspace":
        return Workspace(self.work, self.jobs, f"{self.prefix}{folder}/", (*self.notes, note), self.resident)

    def step(self, name: str, inputs: object, make: Make) -> StepResult:
        return self.work.shared_step(f"{self.prefix}train/{name}", inputs, make)

    def announce(self, action: str) -> None:
        log.info(f"{action} ({', '.join(self.notes)})" if self.notes else action)


@dataclass(frozen=True, eq=False)
class TrainingSet:
    """Speech, with any perturbed copies of it, and the seed of all that is learnt from it."""

    speech: Speech
    vocabulary: Vocabulary
    front_end: FrontEnd
    copies: tuple[Perturbation, ...]
    seed: int
    space: Workspace

    @cached_property
    def key(self) -> str:
        """Words that training never meets may change without changing this."""
        used = sorted({word for clip in self.speech.clips for word in clip.words})
        return digest([self.speech.key, self.vocabulary.phones, [self.vocabulary.lexicon.get(word) for word in used]])

    def local_shards(self) -> list[Shard]:
        budget = RESIDENT_FRAMES * self.space.jobs.machines
        return make_shards(self.speech.clips, self.vocabulary.lexicon, budget)

    def shards(self) -> list[Shard]:
        """The shards, placed with the jobs that will work on them."""
        if self.key not in self.space.resident:
            self.space.resident.clear()
            self.space.resident[self.key] = self.space.jobs.keep(_same, self.local_shards())
        return self.space.resident[self.key]


class TrainedModel(NamedTuple):
    """A step that wrote an acoustic model. Its value is the log-likelihood per frame in each pass of training."""

    name: str
    step: StepResult
    by_utterance: bool = False  # Adapt to each utterance alone, though the step's model would to each speaker.

    @property
    def key(self) -> str:
        return f"{self.step.key}-utt" if self.by_utterance else self.step.key

    def load(self) -> AcousticModel:
        return AcousticModel.load(self.step.folder / MODEL_FILE)


def _same(shard: Shard) -> Shard:
    return shard
