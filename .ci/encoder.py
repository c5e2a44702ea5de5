"""Train on ten of AN4's speakers with a real encoder, transcribe five others, and fail above a WER ceiling.

Usage: python .ci/encoder.py PREPARED_AN4 SCRATCH
"""

import sys
from pathlib import Path

import asrkit
from asrkit.data.datadir import read_data_dir, write_data_dir

CEILING = 9.0  # Percent.

corpus, scratch = map(Path, sys.argv[1:])
utterances = read_data_dir(corpus / "train")
speakers = sorted({each.speaker for each in utterances})
test = [each for each in utterances if each.speaker in speakers[4::16]]
write_data_dir(scratch / "train", [each for each in utterances if each.speaker in speakers[::8]])
write_data_dir(scratch / "test", test)
model = asrkit.train(
    scratch / "train",
    corpus / "lexicon.txt",
    "tri-lda-mllt",
    lm=corpus / "lm.arpa",
    front_end="facebook/wav2vec2-base-960h",
)
model.save(scratch / "model")
recognised = {each.id: each.text.split() for each in asrkit.transcribe(scratch / "model", scratch / "test")}
score = asrkit.score({each.id: each.words for each in test}, recognised)
print(score, f"with layer {model.front_end.layers[0]}")
sys.exit(f"Above the WER ceiling of {CEILING}" if score.wer > CEILING else 0)
