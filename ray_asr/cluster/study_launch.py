"""Running the trials that a quantization study still lacks."""

from typing import Any

from ray_asr.cluster.placement import check_visible_on_nodes
from ray_asr.cluster.runtime import connect
from ray_asr.common.console import log_info
from ray_asr.common.errors import RayAsrError
from ray_asr.config.quantize import QuantizeSettings
from ray_asr.quantization.results import BASELINE, MethodResult
from ray_asr.quantization.study import Study, get_unavailable_reason


def launch_study(study: Study, config: Any, methods: list[str], settings: QuantizeSettings) -> None:
    """`config` is the model's `WhisperConfig`, which rules out some `methods` without a trial."""

    def log_result(method: str, device: str) -> None:
        result = study.directory.read_result(method, device)
        log_info(f"{method} on {device}: {(result and result.reason) or 'measured'}")

    with connect(settings.address) as connection:
        from ray_asr.cluster.study import run_trials, select_benchmark_node

        if not connection.embedded:
            check_visible_on_nodes([study.directory.get_model_directory(BASELINE)])
        node = select_benchmark_node(settings.device, settings.threads)
        for device in node.devices:
            pending = []
            for method in methods:
                if (result := study.directory.read_result(method, device)) and result.measurement:
                    continue
                if reason := get_unavailable_reason(config, method, device):
                    study.directory.write_result(MethodResult(method, device, reason=reason))
                else:
                    pending.append(method)
            if pending:
                log_info(f"Measuring on {device}: {', '.join(pending)}")
                run_trials(study, node, device, pending, settings.threads, log_result)
            if not all(study.directory.read_result(method, device) for method in pending):
                raise RayAsrError("The study was stopped. Run the same command to resume.")
