"""`ray-asr doctor`: whether this machine, or every node of a cluster, is ready to train."""

import json
from dataclasses import asdict

from ray_asr.cluster.checks import check_cluster
from ray_asr.cluster.runtime import get_cluster_address
from ray_asr.common.errors import UserError
from ray_asr.common.tables import format_table
from ray_asr.config.doctor import DoctorSettings
from ray_asr.diagnostics.checks import Check, check_disk, check_machine, check_model, record_failure
from ray_asr.diagnostics.machine import probe_machine
from ray_asr.monitoring.weights_and_biases import check_wandb_installed


def run_command(settings: DoctorSettings) -> list[Check]:
    model_check, sizes = check_model(settings)
    checks = [model_check]
    if not get_cluster_address(settings.address):
        checks += check_machine(probe_machine(settings.precision), settings, sizes)
    if sizes:
        with record_failure("disk", checks):
            checks.append(check_disk(settings, sizes))
    with record_failure("wandb", checks):
        check_wandb_installed(settings)
    return checks + check_cluster(settings, sizes)


def print_result(checks: list[Check], settings: DoctorSettings) -> None:
    failed = dict.fromkeys(check.subject for check in checks if check.result == "problem")
    if settings.as_json:
        print(json.dumps({"ready": not failed, "checks": list(map(asdict, checks))}, indent=2))
    else:
        print(format_table((check.result, check.subject, check.detail) for check in checks))
        print("" if failed else "\nReady to train.")
    if failed:
        raise UserError(f"Not ready to train. Fix the failed checks: {', '.join(failed)}.")
