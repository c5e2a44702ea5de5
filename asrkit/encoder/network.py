"""A pretrained encoder's hidden states, for audio of any length."""

import inspect
import math
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
import transformers
from safetensors import SafetensorError, safe_open
from torch import nn
from transformers.initialization import no_init_weights

from asrkit.encoder.checkpoint import MODEL_CLASSES, SAMPLE_RATE, Checkpoint
from asrkit.encoder.kernels import has_native_bfloat16, has_onednn, pack_layers
from asrkit.errors import AsrkitError

_WINDOW_FRAMES = 1000  # 20 s. Memory grows with the window, and attention's time with its square.
_CONTEXT_SHARE = 0.1  # Of a window, on either side: seen, but taken from its neighbour.


class Network:
    """The first `depth` layers of an encoder. Several threads may use it at once, each on one core."""

    def __init__(self, checkpoint: Checkpoint, depth: int, bfloat16: bool | None = None) -> None:
        self.checkpoint, self.device = checkpoint, torch.device("cuda" if torch.cuda.is_available() else "cpu")
        self.bfloat16 = (self.device.type == "cpu" and has_native_bfloat16()) if bfloat16 is None else bfloat16
        self._model = _load_model(checkpoint, depth).to(self.device)
        config, self._window, self._filterbank = self._model.config, _WINDOW_FRAMES, None
        if checkpoint.kind == "whisper":
            self._filterbank = transformers.WhisperFeatureExtractor(config.num_mel_bins)
            self._window = min(_WINDOW_FRAMES, config.max_source_positions - 1)
        elif checkpoint.kind == "wav2vec2-bert":
            bins = config.feature_projection_input_dim // 2
            self._filterbank = transformers.SeamlessM4TFeatureExtractor(feature_size=bins, num_mel_bins=bins)
        if self.device.type == "cpu" and has_onednn():
            pack_layers(self._model, torch.bfloat16 if self.bfloat16 else torch.float32)
        self._call = threading.local()
        for layer in self._model.layers if checkpoint.kind == "whisper" else self._model.encoder.layers:
            layer.register_forward_hook(self._record)

    def hidden_states(self, samples: np.ndarray, layers: Sequence[int]) -> Iterator[np.ndarray]:
        """The layers side by side, as consecutive blocks (frames, len(layers) * width). Layer n is the nth's output.

        `samples` are at 16 kHz, in the int16 range. Long audio goes through in overlapping windows of equal length.
        """
        hop, span, _ = self.checkpoint.timing
        waveform = np.pad(samples, (0, max(0, span + hop - len(samples))))
        n_frames = 1 + (len(waveform) - span) // hop
        context = round(_CONTEXT_SHARE * self._window)
        count = max(1, math.ceil((n_frames - 2 * context) / (self._window - 2 * context)))
        step = math.ceil((n_frames - 2 * context) / count)
        for index in range(count):
            begin, is_last = index * step, index == count - 1
            end = None if is_last else (begin + step + 2 * context - 1) * hop + span
            states = self._encode(waveform[begin * hop : end].astype(np.float32) / 32768, layers)
            yield states[context if index else 0 : None if is_last else context + step]

    def _record(self, layer: nn.Module, inputs: object, output: Any) -> None:
        self._call.outputs.append(output[0] if isinstance(output, tuple) else output)

    def _encode(self, waveform: np.ndarray, layers: Sequence[int]) -> np.ndarray:
        outputs: list[torch.Tensor] = []
        self._call.outputs = outputs
        with _one_thread(), torch.inference_mode(), torch.autocast("cpu", torch.bfloat16, self.bfloat16, False):
            inputs = torch.from_numpy(self._inputs(waveform)).to(self.device)
            if self.checkpoint.kind == "whisper":
                self._run_whisper(inputs)
            else:
                self._model(inputs)
            return torch.cat([outputs[layer - 1][0].float() for layer in layers], dim=1).cpu().numpy()

    def _inputs(self, waveform: np.ndarray) -> np.ndarray:
        """What the model's own feature extractor makes of one utterance, unpadded."""
        if self._filterbank:
            with torch.autocast("cpu", enabled=False):
                inputs = self._filterbank(
                    waveform, sampling_rate=SAMPLE_RATE, padding=False, pad_to_multiple_of=None, return_tensors="np"
                )
            return np.asarray(inputs["input_features"], np.float32)
        if self.checkpoint.normalises_waveform:
            waveform = (waveform - waveform.mean()) / np.sqrt(waveform.var() + 1e-7)
        return waveform[None]

    def _run_whisper(self, filterbank: torch.Tensor) -> None:
        """Whisper's own `forward` takes only 30 s, and padding a word to that would take many times as long."""
        model, gelu = self._model, nn.functional.gelu
        states = gelu(model.conv2(gelu(model.conv1(filterbank)))).transpose(1, 2)
        states = states + model.embed_positions.weight[: states.shape[1]]
        for layer in model.layers:
            states = layer(states, None)


@contextmanager
def _one_thread() -> Iterator[None]:
    """The caller's threads already fill the cores, and a result must not depend on how many there are."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def _load_model(checkpoint: Checkpoint, depth: int) -> Any:
    """Build one of transformers' own classes, and fill it with tensors. It never sees the checkpoint's folder."""
    checkpoint.check_layers([depth])
    model_class = getattr(transformers, MODEL_CLASSES[checkpoint.kind])
    config_class, prefix = model_class.config_class, f"{model_class.base_model_prefix}."
    # Keys beyond the architecture's own can name code to fetch, such as an attention kernel.
    known = inspect.signature(config_class).parameters.keys() - vars(transformers.PreTrainedConfig()).keys()
    inner_prefix = ""
    if checkpoint.kind == "whisper":
        model_class, inner_prefix = transformers.models.whisper.modeling_whisper.WhisperEncoder, "encoder."
    try:
        config = config_class(**{key: value for key, value in checkpoint.config.items() if key in known})
        config.num_hidden_layers = depth
        config.add_adapter, config.mask_time_prob, config.mask_feature_prob = False, 0.0, 0.0
        config._attn_implementation = "sdpa" if model_class._supports_sdpa else "eager"
        with no_init_weights():
            model = model_class(config).eval().requires_grad_(False)
    except Exception as error:  # transformers has no one class for a bad setting.
        raise AsrkitError(f"{checkpoint.name}: its config.json is at fault ({error}). Save it again.") from None
    unfilled = model.state_dict()
    try:
        for path in checkpoint.weight_files:
            with safe_open(path, "pt") as tensors:
                for key in tensors.keys():  # noqa: SIM118  It is not iterable.
                    name = _current_name(key.removeprefix(prefix).removeprefix(inner_prefix))
                    if name in unfilled:
                        unfilled.pop(name).copy_(tensors.get_tensor(key))
    except (SafetensorError, RuntimeError) as error:
        raise AsrkitError(f"{path}: {error}. Copy or download the encoder again.") from None
    if unfilled:
        raise AsrkitError(f"{checkpoint.name}: its weights lack {min(unfilled)}. Copy or download the encoder again.")
    return model


def _current_name(name: str) -> str:
    """Older checkpoints name the parts of a weight-normalised layer in another way."""
    name = name.replace(".weight_g", ".parametrizations.weight.original0")
    return name.replace(".weight_v", ".parametrizations.weight.original1")
