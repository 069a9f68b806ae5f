"""Evaluating a model, and optionally a baseline, on a sample of a corpus."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import batched

import pyarrow as pa

from ray_asr.common.console import log_warning, show_progress
from ray_asr.common.errors import UserError
from ray_asr.config.evaluate import EvaluateSettings
from ray_asr.data.rows import count_values, is_in
from ray_asr.data.seen_clips import count_seen_clips
from ray_asr.data.timeline import join_recordings
from ray_asr.evaluation import runner, samples
from ray_asr.evaluation.results import Evaluation, summarize_output
from ray_asr.evaluation.runner import EvaluationOutput
from ray_asr.inference.jobs import InferenceJob, JobRunner, ProgressCallback, TranscriberLoader
from ray_asr.inference.model import InferenceModel
from ray_asr.inference.transcriber import CPU_BATCH_SIZE
from ray_asr.inference.translation import warn_if_untrained_to_translate
from ray_asr.metrics.edits import count_edits
from ray_asr.metrics.scores import get_main_metric
from ray_asr.text.languages import check_languages_supported, get_output_language


def _evaluate_batches(
    settings: EvaluateSettings,
    load_transcriber: TranscriberLoader,
    batches: Sequence[pa.Table],
    advance: ProgressCallback,
) -> Iterator[EvaluationOutput]:
    """A GPU takes several batches together. With `long_form`, a batch is one recording."""
    transcriber, trims_windows = load_transcriber(), settings.windows == "trimmed"
    batch_size = transcriber.get_batch_size()
    group_size = batch_size if settings.long_form else max(batch_size // CPU_BATCH_SIZE, 1)
    for group in batched(batches, group_size, strict=False):
        clips = pa.concat_tables(group)
        if settings.long_form:
            yield runner.evaluate_recordings(transcriber, group, settings.normalizer, trims_windows)
        else:
            yield runner.evaluate_clips(transcriber, clips, settings.normalizer, trims_windows)
        advance(clips["duration"].to_numpy().sum())


class CorpusEvaluator:
    """The constructor selects the clips, so that bad input fails before a cluster is needed."""

    def __init__(self, settings: EvaluateSettings) -> None:
        self.settings, self.model = settings, InferenceModel(settings.model)
        self.baseline = InferenceModel(settings.baseline) if settings.baseline else None
        self.clips, self._excluded = samples.load_evaluation_split(
            settings, settings.split, self.model, self.baseline, sample=settings
        )
        if settings.timeline and not settings.max_clips:
            self.clips = join_recordings(self.clips)
        self.languages = count_values(self.clips["language"])
        if self.baseline:
            self.baseline.check_weights()
            check_languages_supported(self.languages, self.baseline.languages)
            warn_if_untrained_to_translate(self.baseline.source, self.model.task)

    def run(self, run_job: JobRunner) -> Evaluation:
        evaluation = self._evaluate_model(self.model, run_job)
        if self.baseline:
            baseline = self._evaluate_model(self.baseline, run_job)
            evaluation = evaluation.compare_with(baseline, self.clips)
        split, seen = self.settings.split, count_seen_clips(self.clips)
        return replace(evaluation, split=split, excluded_clips=self._excluded, seen_clips=seen)

    def _evaluate_model(self, model: InferenceModel, run_job: JobRunner) -> Evaluation:
        settings, clips = self.settings, samples.add_token_limits(self.clips, model.vocabulary)
        if settings.long_form:
            names = clips["corpus"].unique().to_pylist()
            corpora = [clips.filter(is_in(clips["corpus"], [name])) for name in names]
            batches = [batch for corpus in corpora for batch in runner.make_recordings(corpus)]
        else:
            batches = runner.make_batches(clips, CPU_BATCH_SIZE)
        seconds = [batch["duration"].to_numpy().sum() for batch in batches]
        # Use one task for both models: a translation can't be compared with a transcript.
        function = partial(_evaluate_batches, settings)
        job = InferenceJob(model, self.model.task, settings, function, batches, seconds)
        with show_progress("Decoding, in seconds of audio", sum(seconds)) as advance:
            merged = runner.merge_outputs(run_job(job, advance), clips)
        if unreadable_count := len(merged.unreadable):
            path, reason = next(iter(merged.unreadable.items()))
            cause = f"{unreadable_count:,} clips could not be read, such as {path} ({reason})."
            if unreadable_count > settings.max_bad_share * len(clips) or not merged.clips:
                hint = ", and that every node can read it at this path" if settings.address else ""
                raise UserError(f"{cause} Check that the audio is not corrupt{hint}.")
            log_warning(f"{cause} They are skipped.")
        metric = get_main_metric(next(iter(self.languages)), self.model.task)
        texts = (
            (x.clip.text, x.hypothesis, get_output_language(x.clip.language, self.model.task))
            for x in merged.clips
        )
        evaluation = summarize_output(model.name, merged, metric, clips, settings.long_form)
        return replace(evaluation, edits=count_edits(texts, metric, settings.normalizer))
