"""Resource requests for the trainers and the validator, checked against the cluster's nodes."""

import os
import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from ray_asr.cluster import ray_compat
from ray_asr.cluster.autoscaler import NodeGroup, read_node_groups
from ray_asr.cluster.credentials import fetch_credentials, publish_credentials
from ray_asr.cluster.runtime import NODE_ID_LABEL
from ray_asr.common.console import log_info
from ray_asr.common.errors import UserError
from ray_asr.common.storage import StoragePath
from ray_asr.config.train import ClusterSettings

_TYPE_PREFIX = "accelerator_type:"
_HEAD_RESOURCE = "node:__internal_head__"
_MAX_GROUP_NODES = 1024
_NODE_TIMEOUT_SEC = 1800  # a new worker installs its libraries first
_VALIDATOR_GPU_FRACTION = 0.25
FRACTIONAL_CPU = 0.25  # reserved by a validator or a data worker, which then uses idle cores


@dataclass(frozen=True)
class Node:
    resources: dict[str, float]
    id: str = ""  # empty for a node that the autoscaler could add

    @property
    def cpus(self) -> float:
        return self.resources.get("CPU", 0)

    @property
    def gpus(self) -> int:
        return int(self.resources.get("GPU", 0))

    @property
    def accelerator(self) -> str:
        names = (name for name in self.resources if name.startswith(_TYPE_PREFIX))
        return next(names, "").removeprefix(_TYPE_PREFIX)

    def __str__(self) -> str:
        gpus = f"{self.gpus} {self.accelerator or 'GPU'}" if self.gpus else self.accelerator
        return f"{self.cpus:g} CPUs and {gpus or 'no GPU'}"


@dataclass(frozen=True)
class Placement:
    trainer: dict[str, float]  # resources per trainer
    validator: dict[str, float]
    one_machine: bool = False


def _describe_nodes(nodes: Sequence[Node]) -> str:
    counts = Counter(map(str, nodes)).items()
    return "; ".join(f"{count} node{'s' * (count > 1)} with {kind}" for kind, count in counts)


def resolve_placement(
    settings: ClusterSettings, nodes: Sequence[Node], run_count: int = 1, one_machine: bool = False
) -> Placement:
    """`run_count` is the number of concurrent runs, which use one validator."""
    requested, trainers = (settings.accelerator or "").casefold(), settings.trainers * run_count
    gpus, available = sum(node.gpus for node in nodes), _describe_nodes(nodes)
    if requested == "cpu" or not (requested or gpus):
        eligible, trainer = [node for node in nodes if node.cpus], {}
    else:
        matches = [node for node in nodes if requested and node.accelerator.casefold() == requested]
        eligible = [node for node in nodes if node.gpus] if requested in ("", "gpu") else matches
        trainer = {f"{_TYPE_PREFIX}{matches[0].accelerator}": 0.001} if matches else {}
        if sum(max(node.gpus, 1) for node in eligible) < trainers:
            raise UserError(
                f"Training needs {trainers} {settings.accelerator or 'GPU'}, but Ray has "
                f"{available}. Add such a node, or change --accelerator or --trainers."
            )
        if any(node.gpus for node in eligible):
            trainer["GPU"] = 1
    max_cpus = 1 if one_machine or "GPU" in trainer else settings.threads
    trainer["CPU"] = _compute_trainer_cpus(eligible, trainers, max_cpus)
    if not trainer["CPU"]:
        raise UserError(
            f"{trainers} trainers need more CPUs than Ray has: {available}. Lower --trainers."
        )
    spare_gpus = gpus - trainers * ("GPU" in trainer) if requested != "cpu" else 0
    mode, validator = settings.validator, {"CPU": FRACTIONAL_CPU}
    if mode == "auto":
        mode = "gpu" if spare_gpus else "shared" if "GPU" in trainer else "cpu"
    if mode == "gpu" and spare_gpus:
        validator["GPU"] = 1
    elif mode == "shared" and "GPU" in trainer:
        trainer["GPU"], validator["GPU"] = 1 - _VALIDATOR_GPU_FRACTION, _VALIDATOR_GPU_FRACTION
    elif mode != "cpu":
        raise UserError(
            f"There is no GPU for --validator {mode}: Ray has {available}. Pass --validator auto."
        )
    return Placement(trainer, validator, one_machine)


def _compute_trainer_cpus(nodes: Sequence[Node], trainers: int, max_cpus: int | None) -> float:
    """Integer CPUs if possible, or 0 if nothing fits. Ray Data stalls without spare CPUs."""
    max_cpus = max_cpus or int(max((node.cpus for node in nodes), default=0))
    for cpus in [*range(max_cpus, 0, -1), FRACTIONAL_CPU]:
        spare_cpus = 1 if cpus >= 1 else 2 * FRACTIONAL_CPU  # per node
        if sum(max(node.cpus - spare_cpus, 0) // cpus for node in nodes) >= trainers:
            return cpus
    return 0


def get_live_nodes() -> list[Node]:
    import ray

    return [Node(node["Resources"], node["NodeID"]) for node in ray.nodes() if node["Alive"]]


def _read_autoscaler_groups(live_nodes: Sequence[Node]) -> list[NodeGroup]:
    import ray

    heads = [node for node in live_nodes if _HEAD_RESOURCE in node.resources]
    return run_on_nodes(heads, read_node_groups, ray.get_runtime_context().gcs_address)[0]


def _list_addable_nodes(groups: Sequence[NodeGroup], live_nodes: Sequence[Node]) -> list[Node]:
    addable = []
    for group in groups:
        template, limit = Node(group.resources), min(group.max_count, _MAX_GROUP_NODES)
        live_count = sum(str(node) == str(template) for node in live_nodes)
        addable += [template] * (limit - live_count) if group.resources else []
    return addable


def wait_for_placement(
    settings: ClusterSettings, run_count: int = 1, one_machine: bool = False
) -> Placement:
    """Count the nodes that an autoscaler may add, and wait for those of unknown resources."""
    groups = [] if one_machine else _read_autoscaler_groups(get_live_nodes())
    expected_count = sum(group.min_count for group in groups if not group.resources)
    deadline = None
    while True:
        nodes = get_live_nodes()
        missing_count = 1 + expected_count - len(nodes)
        nodes += _list_addable_nodes(groups, nodes)
        if missing_count <= 0:
            return resolve_placement(settings, nodes, run_count, one_machine)
        with suppress(UserError):
            placement = resolve_placement(settings, nodes, run_count, one_machine)
            if settings.accelerator or "GPU" in placement.trainer:
                return placement
        if deadline is None:
            deadline = time.monotonic() + _NODE_TIMEOUT_SEC
            log_info(f"Waiting for {missing_count} of the cluster's workers to start.")
        if time.monotonic() > deadline:
            raise UserError(
                f"{missing_count} of the cluster's workers did not start in {_NODE_TIMEOUT_SEC} s. "
                "`ray monitor cluster.yaml` shows why. To train without them, pass --accelerator."
            )
        time.sleep(1)


def count_node_cores() -> int:
    return max(1, min(ray_compat.get_cpu_count(), os.process_cpu_count() or 1))


def run_on_nodes(
    nodes: Sequence[Node],
    function: Callable[[Any], Any],
    argument: Any,
    timeout_sec: float | None = None,
    **options: Any,
) -> list[Any]:
    """Return `function(argument)` from each node. Reserves no CPU, so busy nodes respond too."""
    import ray

    # DEFAULT: a sweep's trial would otherwise confine the task to its own placement group.
    task = ray.remote(num_cpus=0, scheduling_strategy="DEFAULT", **options)(function)
    pinned_tasks = [task.options(label_selector={NODE_ID_LABEL: node.id}) for node in nodes]
    try:
        return ray.get([task.remote(argument) for task in pinned_tasks], timeout=timeout_sec)
    except ray.exceptions.RayError as error:
        raise UserError(
            f"A cluster node can't run ray-asr ({str(error).splitlines()[-1]}). Install it on "
            "every node, or submit the job with --working-dir. The dashboard has the node's log."
        ) from error


def _find_missing_paths(paths: Sequence[StoragePath]) -> tuple[str, list[str]]:
    import ray

    fetch_credentials()
    return ray.util.get_node_ip_address(), [str(path) for path in paths if not path.exists()]


def check_visible_on_nodes(paths: Sequence[StoragePath]) -> None:
    """Any node with CPUs may train, validate or load data, so each must have all `paths`."""
    publish_credentials()
    nodes = [node for node in get_live_nodes() if node.cpus]
    for address, missing in run_on_nodes(nodes, _find_missing_paths, paths):
        if missing:
            raise UserError(
                f"The node {address} can't access {missing[0]}. Put the data, the run directory "
                "and RAY_ASR_CACHE on storage that every node mounts at the same path, or on S3."
            )
