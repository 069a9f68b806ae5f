"""Training in the test's own process, without Ray, on the demo corpus."""

import math
from functools import cache
from pathlib import Path

import torch

from ray_asr.audio.features import get_mel_filters
from ray_asr.cluster.placement import count_node_cores
from ray_asr.commands.demo import DEMO_CORPUS
from ray_asr.config.train import TrainSettings
from ray_asr.data.calibration import load_calibration_windows
from ray_asr.data.manifest import build_manifest
from ray_asr.evaluation.validator import Validator
from ray_asr.runs.logs import Event
from ray_asr.training.job import LocalRuntime
from ray_asr.training.run_manager import RunManager
from ray_asr.training.setup.prepare import prepare_job, resolve_run_paths
from ray_asr.training.trainer import Trainer

QUICK_SETTINGS = {
    "data": str(DEMO_CORPUS),
    "batch_seconds": 8,
    "max_steps": 12,
    "warmup_steps": 2,
    "lr_muon": 0.003,
    "lr_adamw": 0.003,
    "rolling_every": 4,
    "val_every": 8,
    "val_samples": 3,
    "snapshot_every": 2,
    "precision": "fp32",
    "divergence_patience": 0,
    "threads": 1,  # tests run side by side
}


@cache
def get_demo_manifest():
    return build_manifest(TrainSettings(data=DEMO_CORPUS))


@cache
def get_demo_calibration_windows(n_mels=80):
    return load_calibration_windows(get_demo_manifest().get_split("train"), get_mel_filters(n_mels))


def read_corpus(settings, vocabulary):
    if settings.data == [str(DEMO_CORPUS)] and settings.max_duration == 30:
        return get_demo_manifest()
    return build_manifest(settings, vocabulary, splits=("train", "dev"))


def make_job(model, output_directory, **overrides):
    Path(output_directory).mkdir(parents=True, exist_ok=True)
    settings = TrainSettings(model=model, output_dir=output_directory, **QUICK_SETTINGS | overrides)
    return prepare_job(resolve_run_paths(settings), read_corpus)


class Killed(BaseException):
    """Simulates SIGKILL: the trainer gets no chance to save."""


class ScriptedRuntime(LocalRuntime):
    """Calls `script[cursor](trainer, batch)` before it yields that batch."""

    def __init__(self, job, script=None):
        super().__init__(job)
        self.script, self.cursors, self.stop_requested = script or {}, [], False

    def iter_batches(self, cursor):
        for batch in super().iter_batches(cursor):
            self.cursors.append(batch.cursor)
            if batch.cursor in self.script:
                self.script[batch.cursor](self.trainer, batch)
            yield batch

    def is_stop_requested(self):
        return self.stop_requested

    def get_events(self, kind):
        return [event for event in self.events if isinstance(event, Event) and event.kind == kind]


def run_trainer(job, script=None):
    """Train with a ScriptedRuntime, and return the trainer."""
    runtime = ScriptedRuntime(job, script)
    runtime.trainer = Trainer(job, runtime, job.run.find_latest_checkpoint(), torch.device("cpu"))
    runtime.trainer.train()
    return runtime.trainer


def kill_trainer(trainer, batch):
    trainer.log.flush()
    raise Killed


def request_stop(trainer, batch):
    trainer.runtime.stop_requested = True


def inject_nan(trainer, batch):
    batch.windows[0].features.mel[:] = math.nan


def inject_spike(trainer, batch):
    """Scale this batch's gradient by 100."""
    compute = trainer.gradient_computer.compute

    def compute_once(windows, token_count):
        trainer.gradient_computer.compute = compute
        return compute(windows, token_count / 100)

    trainer.gradient_computer.compute = compute_once


def corrupt_weights(trainer, batch):
    trainer.model.model.decoder.layer_norm.weight.data *= 300


def load_final_weights(run):
    return run.find_latest_checkpoint().load_tensors("weights")


def are_tensors_equal(first, second):
    return first.keys() == second.keys() and all(first[k].equal(second[k]) for k in first)


def run_regression_checks(manager, validator):
    for checkpoint in manager.unchecked:
        validator.check_regressions(checkpoint.directory)
    manager.apply_results()


def run_without_ray(job, check_regressions=False):
    """Train, validate and save the models, with the thread counts that the job has on Ray."""
    manager, validator = RunManager(job, []), Validator(torch.device("cpu"))
    thread_count = torch.get_num_threads()
    try:
        torch.set_num_threads(job.settings.threads or count_node_cores())
        run_trainer(job)
        torch.set_num_threads(count_node_cores())
        for checkpoint in manager.validations.list_pending():
            validator.validate(checkpoint.directory)
            manager.apply_results(checkpoint)
            if check_regressions:
                run_regression_checks(manager, validator)
    finally:
        torch.set_num_threads(thread_count)
    return manager.finish("finished")


def train_without_ray(check_regressions=False, **settings):
    """`ray_asr.train`, for tests of what a run learns rather than of where it runs."""
    Path(settings["output_dir"]).mkdir(parents=True, exist_ok=True)
    job = prepare_job(resolve_run_paths(TrainSettings(**settings)), read_corpus)
    return run_without_ray(job, check_regressions)
