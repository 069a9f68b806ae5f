"""The options that all benchmarks share, and the output of a comparison."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import pyarrow as pa

from ray_asr.config.data import DataSettings
from ray_asr.data.manifest import Manifest, build_manifest

PEER_BATCH_SIZE = 8  # Seq2SeqTrainer's default


def _make_option(default: Any, help_text: str) -> Any:
    return field(default=default, metadata={"help": help_text})


@dataclass(frozen=True)
class Options:
    data: str = _make_option("", "a corpus with train, dev and test splits")
    language: str = _make_option("", "the language of --data, if it names none")
    model: str = _make_option("whisper-small", "the model, or the size of one with random weights")
    steps: int = _make_option(12, "timed steps of ray-asr")
    peer_steps: int = _make_option(2, "timed steps of the peer, whose step time is constant")
    clips: int = _make_option(16, "clips for `validation`, `evaluate`, `generate` and `windows`")
    beam_size: int = _make_option(1, "for `transcribe`")
    precision: str = _make_option("fp32", "for the benchmarks that do not run `ray-asr train`")
    batch_seconds: float = _make_option(480.0, "audio seconds per step, for `throughput`")
    encoder: str = _make_option("frozen", "frozen or unfrozen, for `throughput` and `peer`")
    noise: str = _make_option("", "for `retention`, a directory of non-speech .opus files")
    peer_batch_sizes: str = _make_option("14,42,84", "clips per batch that `throughput` tries")
    peer_lr: float = _make_option(1e-5, "learning rate for `peer`")
    peer_epochs: int = _make_option(3, "epochs for `peer`")
    seed: int = _make_option(0, "seed for `peer` and `race`")
    config: str = _make_option("", "for `race`, a settings file that overrides the defaults")
    folder: str = _make_option("", "sweep directory for `trials`; output directory for `race`")
    prompted: str = _make_option("", "for `trials`, variants to also score long-form with prompts")

    @cached_property
    def _manifest(self) -> Manifest:
        return build_manifest(DataSettings(data=[self.data], language=self.language or None))

    def get_split(self, name: str) -> pa.Table:
        return self._manifest.get_split(name)

    @property
    def step_sec(self) -> float:
        """The mean audio duration of one of the peer's batches."""
        mean_clip_sec = float(self.get_split("train")["duration"].to_numpy().mean())
        return round(PEER_BATCH_SIZE * mean_clip_sec, 1)


def print_comparison(value: float, peer_value: float, unit: str, peer_name: str = "peer") -> None:
    """Print ray-asr's `value` and its speedup. `unit` "s" is a duration, any other a throughput."""
    speedup = peer_value / value if unit == "s" else value / peer_value
    print(f"  ray-asr {value:.4g}, {peer_name} {peer_value:.4g} {unit}: {speedup:.2f}x", flush=True)
