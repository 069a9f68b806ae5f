"""The quantization study as Tune trials, run sequentially on one node."""

from collections.abc import Callable, Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass
from typing import Any

from ray import tune

from ray_asr.cluster.credentials import fetch_credentials, publish_credentials
from ray_asr.cluster.placement import count_node_cores, get_live_nodes
from ray_asr.cluster.runtime import NODE_ID_LABEL, make_tune_directory
from ray_asr.common.errors import UserError
from ray_asr.quantization.results import MethodResult
from ray_asr.quantization.study import Study


@dataclass(frozen=True)
class BenchmarkNode:
    """The node that runs every trial, since timings from two machines are not comparable."""

    node_id: str
    cpus: int
    devices: list[str]


def select_benchmark_node(device: str, threads: int | None) -> BenchmarkNode:
    nodes = sorted(get_live_nodes(), key=lambda node: node.id)
    node = max(nodes, key=lambda node: (device != "cpu" and node.gpus > 0, node.cpus))
    uses_gpu = device != "cpu" and node.gpus > 0
    if device == "cuda" and not uses_gpu:
        raise UserError("No node has a GPU. Pass --device cpu.")
    if node.cpus < (threads or 1):
        raise UserError(f"The node has {node.cpus:g} CPUs. Lower --threads, or add a node.")
    devices = ["cpu"] * (device != "cuda") + ["cuda"] * uses_gpu
    return BenchmarkNode(node.id, threads or int(node.cpus), devices)


def _run_trial(config: dict[str, Any], study: Study, threads: int | None, cpus: int) -> None:
    fetch_credentials()
    threads = threads or min(cpus, count_node_cores())
    result = study.run_trial(config["method"], config["device"], threads)
    tune.report({"measured": bool(result.measurement)})


class _TrialEndCallback(tune.Callback):
    def __init__(self, study: Study, on_done: Callable[[str, str], None]) -> None:
        self._study, self._on_done = study, on_done

    def on_trial_complete(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
        self._on_done(trial.config["method"], trial.config["device"])

    def on_trial_error(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
        reason = "Its worker died while quantizing, perhaps for lack of memory."
        self._study.directory.write_result(MethodResult(**trial.config, reason=reason))
        self.on_trial_complete(iteration, trials, trial)


def run_trials(
    study: Study,
    node: BenchmarkNode,
    device: str,
    methods: Sequence[str],
    threads: int | None,
    on_done: Callable[[str, str], None],
) -> None:
    """Each trial stores its own result, after which `on_done(method, device)` is called."""
    publish_credentials()
    bundle = {"CPU": node.cpus, "GPU": int(device == "cuda")}
    selector = {NODE_ID_LABEL: node.node_id}
    resources = tune.PlacementGroupFactory([bundle], bundle_label_selector=[selector])
    trainable = tune.with_parameters(_run_trial, study=study, threads=threads, cpus=node.cpus)
    tuner = tune.Tuner(
        tune.with_resources(trainable, resources),
        param_space={"method": tune.grid_search(list(methods)), "device": device},
        tune_config=tune.TuneConfig(max_concurrent_trials=1, reuse_actors=True),
        run_config=tune.RunConfig(
            name="quantize",
            storage_path=make_tune_directory("quantize"),
            callbacks=[_TrialEndCallback(study, on_done)],
            verbose=0,
        ),
    )
    with redirect_stdout(None):  # Tune prints a banner at any verbosity
        tuner.fit()
