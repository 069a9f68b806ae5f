"""Stock transformers: `generate` and `Seq2SeqTrainer`, with precomputed features."""

import tempfile
import time
from collections.abc import Sequence
from contextlib import redirect_stdout
from itertools import batched
from typing import Any

import numpy as np
import torch
import transformers

from benchmarks.options import PEER_BATCH_SIZE
from ray_asr.audio.decoding import SAMPLE_RATE
from ray_asr.common.hub import fetch_model
from ray_asr.data.clips import Clip

CLIPS_PER_RECORDING = 10
# Far below the default limit of 444 that a repetition loop would reach, which favors the peer.
MAX_NEW_TOKENS = 128
Example = dict[str, torch.Tensor]


def concatenate_clips(clips: Sequence[Clip]) -> tuple[list[np.ndarray], list[str]]:
    """Recordings of CLIPS_PER_RECORDING clips each, and their references."""
    groups = list(batched(clips, CLIPS_PER_RECORDING, strict=False))
    audios = [np.concatenate([clip.load_audio() for clip in group]) for group in groups]
    return audios, [" ".join(clip.text for clip in group) for group in groups]


def collate_examples(batch: Sequence[Example]) -> Example:
    features = torch.stack([example["input_features"] for example in batch])
    labels = torch.nn.utils.rnn.pad_sequence([example["labels"] for example in batch], True, -100)
    return {"input_features": features, "labels": labels}


class _StepTimer(transformers.TrainerCallback):
    def __init__(self) -> None:
        self.times: list[float] = []

    def on_step_end(self, *_: object, **__: object) -> None:
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        self.times.append(time.perf_counter())

    on_train_begin = on_step_end


class TransformersPeer:
    def __init__(self, model: str, language: str, dtype: torch.dtype = torch.float32) -> None:
        path = fetch_model(model, weights=True)
        self.model = transformers.WhisperForConditionalGeneration.from_pretrained(path, dtype=dtype)
        # Assign directly: `GenerationConfig.update` ignores attributes that are not yet set.
        self.model.generation_config.language = language
        self.model.generation_config.task = "transcribe"
        self.processor = transformers.WhisperProcessor.from_pretrained(
            path, language=language, task="transcribe"
        )

    def generate(self, audios: Sequence[np.ndarray], **options: Any) -> Any:
        is_long_form = max(map(len, audios)) > 30 * SAMPLE_RATE
        padding = {"truncation": False, "padding": "longest"} if is_long_form else {}
        features = self._extract_features(audios, return_attention_mask=True, **padding)
        return self.model.generate(**features.to(self.model.dtype), **options)

    def _extract_features(self, audio: Any, **options: Any) -> Any:
        return self.processor(audio, sampling_rate=SAMPLE_RATE, return_tensors="pt", **options)

    def transcribe(self, audios: Sequence[Any], batch_size: int = 16, **options: Any) -> list[str]:
        batches = map(list, batched(audios, batch_size, strict=False))
        sequences = [tokens for batch in batches for tokens in self.generate(batch, **options)]
        texts = self.processor.batch_decode(sequences, skip_special_tokens=True)
        return [text.strip() for text in texts]

    def make_examples(self, clips: Sequence[Clip]) -> list[Example]:
        examples = {
            clip: {
                "input_features": self._extract_features(clip.load_audio()).input_features[0],
                "labels": torch.tensor(self.processor.tokenizer(f" {clip.text}").input_ids[1:]),
            }
            for clip in set(clips)
        }
        return [examples[clip] for clip in clips]

    def train(
        self, clips: Sequence[Clip], dev: Sequence[Clip] = (), frozen: bool = True, **arguments: Any
    ) -> list[float]:
        """Return the elapsed seconds at the end of each step, then at the end of training."""
        if frozen:
            self.model.freeze_encoder()
        defaults = {"per_device_train_batch_size": PEER_BATCH_SIZE, "num_train_epochs": 1}
        arguments = {**defaults, "save_strategy": "no", **arguments}
        with tempfile.TemporaryDirectory() as output_dir, redirect_stdout(None):
            transformers.Seq2SeqTrainer(
                self.model,
                transformers.Seq2SeqTrainingArguments(
                    output_dir,
                    use_cpu=not torch.cuda.is_available(),
                    logging_strategy="no",
                    disable_tqdm=True,
                    **arguments,
                ),
                collate_examples,
                self.make_examples(clips),
                self.make_examples(dev) or None,
                # Without `compute_metrics`, evaluation skips generation.
                compute_metrics=lambda predictions: {},
                callbacks=[timer := _StepTimer()],
            ).train()
            timer.on_step_end()
        return [timestamp - timer.times[0] for timestamp in timer.times[1:]]
