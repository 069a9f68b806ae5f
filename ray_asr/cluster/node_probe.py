"""Running the machine diagnostics on each node of a cluster."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from ray_asr.cluster.placement import Node, run_on_nodes

if TYPE_CHECKING:
    from ray_asr.diagnostics.machine import Machine

_TIMEOUT_SEC = 180


def _probe_node(precision: str) -> Any:  # Ray evaluates the annotations of a remote function
    from ray_asr.diagnostics.machine import probe_machine

    return probe_machine(precision)


def probe_nodes(nodes: Sequence[Node], precision: str) -> list[Machine]:
    keep_gpus_visible = {"env_vars": {"RAY_EXPERIMENTAL_NOSET_CUDA_VISIBLE_DEVICES": "1"}}
    # With max_calls=1 the worker exits after the probe, which frees its GPU memory.
    options = {"max_calls": 1, "runtime_env": keep_gpus_visible}
    return run_on_nodes(nodes, _probe_node, precision, _TIMEOUT_SEC, **options)
