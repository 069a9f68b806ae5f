"""The cluster checks of `doctor`: the connection, the placement and every node."""

from dataclasses import replace

from ray_asr.cluster.node_probe import probe_nodes
from ray_asr.cluster.placement import get_live_nodes, wait_for_placement
from ray_asr.cluster.runtime import connect, get_cluster_address
from ray_asr.config.train import TrainSettings
from ray_asr.diagnostics.checks import Check, WeightSizes, check_machine, record_failure


def _format_resources(resources: dict[str, float]) -> str:
    return " and ".join(
        f"accelerator type {name.partition(':')[2]}" if ":" in name else f"{amount:g} {name}"
        for name, amount in resources.items()
    )


def check_cluster(settings: TrainSettings, sizes: WeightSizes | None) -> list[Check]:
    checks: list[Check] = []
    with record_failure("cluster", checks), connect(settings.address) as connection:
        nodes, placement, is_embedded = get_live_nodes(), None, connection.embedded
        detail = "an embedded Ray starts" if is_embedded else "; ".join(map(str, nodes))
        checks.append(Check("cluster", "ok", detail))
        with record_failure("placement", checks):
            placement = wait_for_placement(settings, one_machine=is_embedded)
            trainer, validator = map(_format_resources, (placement.trainer, placement.validator))
            detail = f"a trainer reserves {trainer}; the validator, {validator}"
            checks.append(Check("placement", "ok", detail))
        if get_cluster_address(settings.address):
            nodes = [node for node in nodes if node.cpus]
            for node, machine in zip(nodes, probe_nodes(nodes, settings.precision), strict=True):
                is_trainer = not placement or placement.trainer.keys() <= node.resources.keys()
                for check in check_machine(machine, settings, sizes, is_trainer):
                    checks.append(replace(check, detail=f"{machine.name}: {check.detail}"))
    return checks
