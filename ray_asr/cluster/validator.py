"""Validation as Tune trials: one long-lived Tuner, fed from a queue, on one reused actor.

A Tuner per validation would load the model and encode the clips every time.
"""

import asyncio
import os
import queue
import uuid
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import ray
from ray import tune
from ray.tune.search import Searcher

from ray_asr.cluster import ray_compat
from ray_asr.cluster.credentials import fetch_credentials
from ray_asr.cluster.placement import Placement, count_node_cores
from ray_asr.cluster.runtime import (
    NODE_ID_LABEL,
    get_local_node_options,
    make_tune_directory,
    run_in_daemon_thread,
)
from ray_asr.common.errors import RayAsrError
from ray_asr.common.imports import speed_up_imports
from ray_asr.common.storage import StoragePath
from ray_asr.runs.directory import parse_step


class ValidatorLostError(Exception):
    """The validator died. A retry on a new one may succeed."""


def is_check_request(directory: StoragePath) -> bool:
    """The validator validates a pending checkpoint, and checks a best one for regressions."""
    return directory.name.startswith("best_")


@dataclass
class _Request:
    checkpoint: str
    result: Future[RayAsrError | None] = field(default_factory=Future)


# Tune pickles its searcher, so the state common to the searcher and its actor is module-level.
_requests: queue.Queue[_Request] = queue.Queue()
_running: dict[str, _Request] = {}
_resource_requests: list[tune.PlacementGroupFactory] = []


class _QueueSearcher(Searcher):
    def suggest(self, trial_id: str) -> dict[str, str] | None:
        if _running:
            return None
        _running[trial_id] = _requests.get()
        return {"checkpoint": _running[trial_id].checkpoint}

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        future = _running.pop(trial_id).result
        failure = ValidatorLostError("its process died") if error else result.get("failure")
        if isinstance(failure, ValidatorLostError):
            future.set_exception(failure)
        else:
            future.set_result(failure)

    def save(self, checkpoint_path: str) -> None:
        """There is no state to save: pending checkpoints are in the run directory."""


class Validator(tune.Trainable):
    @classmethod
    def default_resource_request(cls, config: dict[str, str]) -> tune.PlacementGroupFactory:
        """Not `tune.with_resources`, whose wrapper would be the actor's name in the dashboard."""
        return _resource_requests[-1]

    def setup(self, config: dict[str, str]) -> None:
        speed_up_imports()
        import torch

        from ray_asr.evaluation import validator
        from ray_asr.model.devices import configure_allocator, select_device

        device = select_device() if ray.get_gpu_ids() else torch.device("cpu")
        torch.set_num_threads(count_node_cores() if device.type == "cpu" else 2)
        configure_allocator()
        self._validator = validator.Validator(device)

    def reset_config(self, new_config: dict[str, str]) -> bool:
        return True

    def step(self) -> dict[str, Any]:
        try:
            fetch_credentials()
            directory = StoragePath.parse(self.config["checkpoint"])
            if is_check_request(directory):
                self._validator.check_regressions(directory)
                return {"done": True, "step": parse_step(directory)}
            result = self._validator.validate(directory)
        except RayAsrError as error:
            return {"done": True, "failure": error}
        except Exception as error:  # returned as a result, so that its message reaches the user
            return {"done": True, "failure": ValidatorLostError(repr(error))}
        return {"done": True, "step": result.step, "wer": result.wer, "val_loss": result.val_loss}


class _NamedGroupFactory(tune.PlacementGroupFactory):
    def to_placement_group(self) -> Any:
        """Named after the scheduler, since Ray keeps a killed actor's groups until the job ends."""
        name = f"validator-{ray.get_runtime_context().get_actor_id()}-{uuid.uuid4().hex}"
        arguments = ray_compat.get_placement_group_arguments(self)
        return ray.util.placement_group(**arguments | {"name": name})


def _release_resources(scheduler_id: str) -> None:
    for group in ray.util.placement_group_table().values():
        if group["name"].startswith(f"validator-{scheduler_id}") and group["state"] != "REMOVED":
            ray.util.remove_placement_group(ray.util.get_placement_group(group["name"]))


def _format_trial_name(trial: Any) -> str:
    directory = StoragePath.parse(trial.config["checkpoint"])
    return f"{'check' if is_check_request(directory) else 'validate'}_step-{parse_step(directory)}"


def _run_tuner(resources: dict[str, float], excluded_nodes: list[str]) -> None:
    _release_resources(ray.get_runtime_context().get_actor_id() or "")  # from before a restart
    os.environ["TUNE_DISABLE_AUTO_CALLBACK_LOGGERS"] = "1"
    os.environ["TUNE_GLOBAL_CHECKPOINT_S"] = str(10**9)
    selector = {NODE_ID_LABEL: f"!in({','.join(excluded_nodes)})"} if excluded_nodes else {}
    _resource_requests.append(_NamedGroupFactory([resources], bundle_label_selector=[selector]))
    tune.Tuner(
        Validator,
        tune_config=tune.TuneConfig(
            search_alg=_QueueSearcher(),
            num_samples=-1,
            reuse_actors=True,
            trial_name_creator=_format_trial_name,
            trial_dirname_creator=lambda trial: trial.trial_id,
        ),
        run_config=tune.RunConfig(
            name="validation",
            storage_path=make_tune_directory("validation"),
            checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
            verbose=0,
        ),
    ).fit()


class ValidationScheduler:
    def __init__(self, resources: dict[str, float]) -> None:
        self._resources = resources
        self._tuner_exit: Future[None] | None = None

    async def validate(self, checkpoint: str, excluded_nodes: list[str]) -> RayAsrError | None:
        """Return None once the result is in the run directory, or the error that prevented it."""
        if not self._tuner_exit:
            self._tuner_exit = run_in_daemon_thread(_run_tuner, self._resources, excluded_nodes)
        _requests.put(request := _Request(checkpoint))
        result = asyncio.wrap_future(request.result)
        tuner_exit: asyncio.Future[Any] = asyncio.wrap_future(self._tuner_exit)
        await asyncio.wait([result, tuner_exit], return_when=asyncio.FIRST_COMPLETED)
        if not result.done():
            ray.kill(ray.get_runtime_context().current_actor, no_restart=False)
            raise ValidatorLostError(f"Tune exited: {tuner_exit.exception()!r}")
        return result.result()


@contextmanager
def start_validator(placement: Placement) -> Iterator[Any]:
    actor = ray.remote(num_cpus=0, max_restarts=-1, **get_local_node_options())(ValidationScheduler)
    scheduler = actor.remote(placement.validator)
    try:
        yield scheduler
    finally:
        ray.kill(scheduler)
        _release_resources(ray_compat.get_actor_id(scheduler))
