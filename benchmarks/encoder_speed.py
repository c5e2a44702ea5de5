"""Time an encoder's hidden states: asrkit's, against a plain float32 loop of transformers on one core.

    python benchmarks/encoder_speed.py DATA [--layer N] [--every N]

Times are CPU times, without loading. The plain loop also runs cut off at the same layer, which few people do.
"""

import time
from collections.abc import Callable
from pathlib import Path

import click
import numpy as np
import torch
from transformers import AutoFeatureExtractor, AutoModel

from asrkit import EncoderFrontEnd
from asrkit.data.datadir import read_data_dir
from asrkit.io.audio import read_audio

ENCODER = "facebook/wav2vec2-base-960h"


@click.command(help=__doc__)
@click.argument("data", type=click.Path(exists=True, path_type=Path))
@click.option("--layer", default=6)
@click.option("--every", default=1, help="Use one utterance in this many.")
def main(data: Path, layer: int, every: int) -> None:
    signals = [read_audio(each.audio, 16000) for each in read_data_dir(data)[::every]]
    seconds = sum(map(len, signals)) / 16000
    torch.set_num_threads(1)
    extractor, model = AutoFeatureExtractor.from_pretrained(ENCODER), AutoModel.from_pretrained(ENCODER).eval()
    front_end = EncoderFrontEnd.unreduced(ENCODER, [layer])

    @torch.inference_mode()
    def plain(samples: np.ndarray) -> np.ndarray:
        inputs = extractor(samples / 32768, sampling_rate=16000, return_tensors="pt")
        return model(**inputs, output_hidden_states=True).hidden_states[layer][0].numpy()

    def ours(samples: np.ndarray) -> np.ndarray:
        return np.concatenate(list(front_end.hidden_states(samples)))

    def timed(name: str, encode: Callable) -> np.ndarray:
        encode(signals[0])
        started = time.process_time()
        states = list(map(encode, signals))
        click.echo(f"{name}: {seconds / (time.process_time() - started):.1f} s of speech a second")
        return np.concatenate(states)

    click.echo(f"{len(signals)} utterances, {seconds:.0f} s")
    exact = timed("plain", plain)
    del model.encoder.layers[layer:]
    timed("plain, cut off", plain)
    found = timed("asrkit", ours)
    click.echo(f"Relative difference: {np.linalg.norm(found - exact) / np.linalg.norm(exact):.4f}")


if __name__ == "__main__":
    main()
