"""cluster.yaml, the recipes, the KubeRay example and the Grafana dashboard."""

import json
import re
import runpy
import shlex
import sys

import pytest
import yaml

from ray_asr.cli import parse_arguments
from ray_asr.cluster.metrics import GAUGES
from ray_asr.commands.registry import COMMANDS
from ray_asr.common.hub import resolve_hub_id
from ray_asr.config.train import TrainSettings
from tests.support.clusters import ROOT


def test_cluster_yaml_passes_rays_schema_and_restricts_network_access():
    from ray.autoscaler._private.util import prepare_config, validate_config
    from ray.scripts.scripts import start

    config = prepare_config(yaml.safe_load((ROOT / "cluster.yaml").read_text()))
    validate_config(config)
    head, worker = (
        start.make_context("start", shlex.split(line.partition("ray start")[2])).params
        for line in (config[f"{node}_start_ray_commands"][-1] for node in ("head", "worker"))
    )
    assert (config["auth_mode"], head["dashboard_host"]) == ("token", "127.0.0.1")
    assert head["head"] and worker["address"].endswith(f":{head['port']}")
    assert not {".", ".venv"} & set(config["file_mounts"].values())
    assert "TORCH_BUILD=cu126" in config["worker_setup_commands"][-1]


@pytest.mark.parametrize("recipe", sorted(ROOT.glob("jobs/recipes/*.yaml")), ids=lambda p: p.stem)
def test_a_recipe_file_has_valid_train_settings(recipe):
    settings = TrainSettings(config=recipe)
    assert resolve_hub_id(settings.model).startswith("openai/whisper-")
    # weak-language targets a kind of corpus on any hardware; the others target specific hardware.
    assert bool(settings.accelerator) == (recipe.stem != "weak-language")


@pytest.mark.parametrize("script", sorted(ROOT.glob("jobs/*.py")), ids=lambda p: p.stem)
def test_an_entry_script_runs_the_command_with_the_same_name(script, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", [str(script), "--no-such-flag"])
    with pytest.raises(SystemExit, match="2"):
        runpy.run_path(str(script), run_name="__main__")
    assert f"{script.stem} does not take" in capsys.readouterr().err


def test_the_kuberay_example_has_valid_train_arguments():
    blocks = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs/cluster.md").read_text(), re.DOTALL)
    (job,) = [spec for spec in map(yaml.safe_load, blocks) if spec.get("kind") == "RayJob"]
    _, script, *flags = shlex.split(job["spec"]["entrypoint"])
    arguments = parse_arguments(COMMANDS["train"], flags)
    settings = TrainSettings(**arguments | {"config": ROOT / arguments["config"]})
    assert script == "jobs/train.py" and settings.output_dir.startswith("/")


def test_grafana_and_the_manual_list_exactly_the_exported_gauges():
    panels = json.loads((ROOT / "ray_asr/monitoring/grafana.json").read_text())["panels"]
    queries = " ".join(target["expr"] for panel in panels for target in panel["targets"])
    for text in (queries, (ROOT / "docs/monitoring.md").read_text()):
        assert set(re.findall(r"ray_asr_(\w+)", text)) == set(GAUGES)
