"""Cosine similarity between the gradients of trimmed and of padded windows."""

import torch

from benchmarks.options import Options
from ray_asr.audio.features import get_mel_filters
from ray_asr.data.calibration import load_calibration_windows
from ray_asr.data.clips import make_clips
from ray_asr.data.packing import PackingConfig, make_batch
from ray_asr.model.devices import autocast, configure_allocator, resolve_precision, select_device
from ray_asr.model.forward import compute_loss_sum, encode_windows
from ray_asr.model.padding_cache import PaddingKVCache
from ray_asr.model.padding_calibration import build_padding_cache
from ray_asr.runs.model_source import load_whisper


def _compute_dot(a: list[torch.Tensor], b: list[torch.Tensor]) -> float:
    return sum((x * y).sum().item() for x, y in zip(a, b, strict=True))


def compare_window_gradients(options: Options) -> None:
    """Gradients of trimmed windows, with and without the padding KV cache, against padded."""
    configure_allocator()
    whisper, table = load_whisper(options.model), options.get_split("train")
    clips = make_clips(table)[:: len(table) // options.clips][: options.clips]
    model = whisper.model.to(select_device())
    model.model.encoder.requires_grad_(False)
    precision = resolve_precision(options.precision, model.device)
    filters = get_mel_filters(model.config.num_mel_bins)

    def compute_gradient(padded: bool, cache: PaddingKVCache | None) -> tuple[float, list]:
        packing = PackingConfig(whisper.vocabulary, filters, 0, padded=padded, packed_share=0)
        windows, loss_sum = make_batch(clips, packing, 0).windows, 0.0
        model.zero_grad()
        for window in windows:
            with autocast(model.device, precision):
                encoded = encode_windows(model, [window.features], cache)
                loss = compute_loss_sum(model, encoded, [window.label])
            loss.backward()
            loss_sum += loss.item()
        gradient = [parameter.grad for parameter in model.model.decoder.parameters()]
        return loss_sum / sum(window.label.target_count for window in windows), gradient

    loss, reference = compute_gradient(padded=True, cache=None)
    print(f"  padded: loss {loss:.3f}")
    with autocast(model.device, precision):
        padding_cache = build_padding_cache(model, load_calibration_windows(table, filters))
    for name, cache in {"trimmed": padding_cache, "without the padding KV cache": None}.items():
        loss, gradient = compute_gradient(padded=False, cache=cache)
        norms = (_compute_dot(gradient, gradient) * _compute_dot(reference, reference)) ** 0.5
        cosine = _compute_dot(gradient, reference) / norms
        print(f"  {name}: loss {loss:.3f}, cosine {cosine:.3f}", flush=True)
