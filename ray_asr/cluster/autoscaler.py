"""The nodes that a cluster's autoscaler will or may start, read from its configuration file."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil
import yaml

_CONFIG_OPTION = "--autoscaling-config="


@dataclass(frozen=True)
class NodeGroup:
    resources: dict[str, float]  # empty for on-premises nodes, until they start
    min_count: int
    max_count: int


def read_node_groups(gcs_address: str) -> list[Any]:  # Ray evaluates these annotations
    """Run this on the head node. Ray has no API for it, so find the autoscaler's process."""
    port = f":{gcs_address.rpartition(':')[2]}"  # it tells apart the clusters of one host
    for process in psutil.process_iter(["cmdline"]):
        arguments = process.info["cmdline"] or []
        files = [x.removeprefix(_CONFIG_OPTION) for x in arguments if x.startswith(_CONFIG_OPTION)]
        if files and any(x.startswith("--gcs-address=") and x.endswith(port) for x in arguments):
            config = yaml.safe_load(Path(files[0]).expanduser().read_bytes())
            return [
                NodeGroup(
                    node_type.get("resources", {}),
                    node_type.get("min_workers", 0),
                    node_type.get("max_workers", config.get("max_workers", 0)),
                )
                for node_type in config.get("available_node_types", {}).values()
            ]
    return []
