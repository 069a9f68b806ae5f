"""Test WER of fine-tuned models: short-form with ray-asr, long-form with stock transformers."""

from functools import cached_property
from typing import Any

from benchmarks.options import Options
from benchmarks.peer import TransformersPeer, concatenate_clips
from ray_asr.common.storage import StoragePath
from ray_asr.data.clips import make_clips
from ray_asr.evaluation.validation_set import ValidationSet
from ray_asr.metrics.scores import aggregate_scores, score_clips
from ray_asr.model.devices import DTYPES, configure_allocator, resolve_precision, select_device
from ray_asr.runs.model_source import load_whisper
from ray_asr.sweeps.ranking import read_trial_result
from ray_asr.sweeps.trials import SweepDirectory

_MAX_WINDOW_TOKENS = 220  # the token limit per window in openai/whisper and whisper.cpp


class Scorer:
    """Scores models of one size. Reuses cached encoder states while the encoder is unchanged."""

    def __init__(self, options: Options, split: str = "test") -> None:
        configure_allocator()
        self._table = options.get_split(split)
        self._clips = make_clips(self._table)
        self._model, self._language = options.model, self._clips[0].language
        self._dtype = DTYPES[resolve_precision("auto", select_device())]
        self._whisper = load_whisper(options.model)
        self._whisper.model.to(self._dtype)
        self._cached_set: ValidationSet | None = None

    @cached_property
    def _peer(self) -> TransformersPeer:
        return TransformersPeer(self._model, self._language, self._dtype)

    @cached_property
    def _recordings(self) -> tuple[list[Any], list[str]]:
        return concatenate_clips(self._clips)

    def score_short_form(self, model: Any) -> str:
        weights, current = model.state_dict(), self._whisper.model.state_dict()
        encoder = [(name, tensor) for name, tensor in current.items() if ".encoder." in name]
        if not (self._cached_set and all(t.equal(weights[name].to(t)) for name, t in encoder)):
            self._cached_set = ValidationSet(self._whisper, self._table, cache_bytes=2**32)
        self._whisper.model.load_state_dict(weights)
        return _format_scores(self._cached_set.evaluate()[0].scores)

    def score_long_form(self, model: Any, prompted: bool = False) -> str:
        audios, texts = self._recordings
        self._peer.model.load_state_dict(model.state_dict())
        hypotheses = self._peer.transcribe(
            audios,
            batch_size=32,
            return_timestamps=True,
            condition_on_prev_tokens=prompted,
            max_new_tokens=_MAX_WINDOW_TOKENS,
        )
        return _format_scores(score_clips(texts, hypotheses, [self._language] * len(texts)))

    def score_model(self, model: Any) -> str:
        return f"short {self.score_short_form(model)}  long {self.score_long_form(model)}"


def _format_scores(clip_scores: Any) -> str:
    total = aggregate_scores(clip_scores)
    return f"{total.wer:.4f} ({round(total.loop_rate * total.clips)} of {total.clips} loop)"


def score_trials(options: Options) -> None:
    """Test WER of the final model of each trial of the sweep in --folder."""
    scorer, sweep = Scorer(options), SweepDirectory(StoragePath.parse(options.folder))
    print(f"  base model: {scorer.score_model(load_whisper(options.model).model)}", flush=True)
    for trial in sorted(sweep.read_trials(), key=str):
        result = read_trial_result(sweep, trial)
        if trial.outcome != "finished" or not result.summary:
            continue
        model = load_whisper(str(sweep.get_run(trial) / "final_model")).model
        line = f"{result.summary.step} steps, {result.summary.elapsed_sec:.0f} s"
        line += f"  dev {result.validations[-1].wer:.4f}  {scorer.score_model(model)}"
        if trial.values.get("variant") in options.prompted.split(","):
            line += f"  prompted {scorer.score_long_form(model, prompted=True)}"
        print(f"  {trial}: {line}", flush=True)
