"""A sweep directory: per trial, a run directory named by a hash of its values, and its outcome.

The same values always map to the same directory, so rerunning a sweep resumes it: completed trials
replay their stored validations, and an interrupted trial resumes from its checkpoint.
"""

import hashlib
import itertools
import json
import math
import random
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, Literal

from pydantic import Field

from ray_asr.common.credentials import extract_stored_credentials
from ray_asr.common.errors import UserError
from ray_asr.common.records import (
    Key,
    dump_record,
    format_versioned_json,
    parse_record,
    parse_versioned_json,
)
from ray_asr.common.storage import StoragePath
from ray_asr.config.sweep import DistributionKind, SearchSettings, SearchSpace, SweepSettings
from ray_asr.config.train import ClusterSettings, DebugSettings, LogSettings, TrainSettings
from ray_asr.runs.directory import RunDirectory
from ray_asr.runs.provenance import describe_setting_changes

FORMAT_VERSION = 1
TrialValues = dict[str, Any]
TrialOutcome = Literal["unfinished", "finished", "pruned", "failed"]


@dataclass(frozen=True)
class Trial:
    values: Annotated[TrialValues, Key("values")]
    outcome: Annotated[TrialOutcome, Key("outcome")] = "unfinished"
    error: Annotated[str, Key("error")] = ""
    # The name of its file. In release 0.1.0, the hash includes the credentials of URIs.
    stored_name: Annotated[str, Field(exclude=True)] = field(default="", compare=False)

    @property
    def name(self) -> str:
        digest = hashlib.sha256(json.dumps(self.values, sort_keys=True).encode()).hexdigest()
        return self.stored_name or f"trial-{digest[:8]}"

    @property
    def formatted_values(self) -> dict[str, str]:
        return {k: f"{v:.3g}" if isinstance(v, float) else str(v) for k, v in self.values.items()}

    def __str__(self) -> str:
        return " ".join(f"{name}={value}" for name, value in self.formatted_values.items())


def _sample_value(kind: DistributionKind, values: list[Any], rng: random.Random) -> Any:
    if kind == "choice":
        return rng.choice(values)
    low, high = values
    if kind == "uniform":
        value = rng.uniform(low, high)
    else:
        value = low * math.exp(rng.random() * math.log(high / low))
    return round(value) if isinstance(low, int) else min(max(float(f"{value:.3g}"), low), high)


def sample_trials(space: SearchSpace, sample_count: int, seed: int) -> list[TrialValues]:
    """`sample_count` trials per grid point, deduplicated. A higher count only appends trials."""
    rng, trials = random.Random(seed), []
    grid = {name: values for name, (kind, values) in space.items() if kind == "grid"}
    for _ in range(sample_count):
        # One sample for the entire grid, so that its points differ in nothing else.
        sample = {name: _sample_value(*space[name], rng) for name in space if name not in grid}
        for point in itertools.product(*grid.values()):
            merged = sample | dict(zip(grid, point, strict=True))
            if (values := {name: merged[name] for name in space}) not in trials:
                trials.append(values)
    return trials


def _read_trial_file(file: StoragePath) -> Trial:
    trial = parse_record(Trial, extract_stored_credentials(json.loads(file.read_bytes())))
    return replace(trial, stored_name=file.name.removesuffix(".json"))


def _read_fixed_settings(file: StoragePath) -> dict[str, Any]:
    try:
        content = parse_versioned_json(file.read_bytes(), FORMAT_VERSION, file)
        return extract_stored_credentials(content["settings"])
    except ValueError, KeyError:
        raise UserError(f"A sweep would overwrite {file}. Pass another --output-dir.") from None


@dataclass(frozen=True)
class SweepDirectory:
    root: StoragePath

    def get_run(self, trial: Trial) -> RunDirectory:
        return RunDirectory(self.root / "trials" / trial.name)

    def claim(self, settings: SweepSettings) -> None:
        """Write sweep.json, unless `root` has other results or trials with different settings."""
        mutable_groups = (SearchSettings, ClusterSettings, LogSettings, DebugSettings)
        mutable = {name for group in mutable_groups for name in group.model_fields}
        fixed = settings.model_dump(mode="json", exclude=mutable)
        fixed["search"] = sorted(settings.space)
        fixed |= {f"variants {name}": values for name, values in settings.variants.items()}
        file = self.root / "sweep.json"
        stored = _read_fixed_settings(file) if file.exists() else None
        if stored is None:
            for name in ("results.csv", "results.png", "best_config.yaml"):
                if (output := self.root / name).exists():
                    raise UserError(f"A sweep would overwrite {output}. Pass another --output-dir.")
        elif any(trial.outcome != "failed" for trial in self.read_trials()):
            # A setting added by a later release had its default. A new variant is not a change.
            previous = fixed | TrainSettings().model_dump(mode="json") | stored
            if changes := list(describe_setting_changes(previous, fixed, fixed)):
                raise UserError(
                    f"{self.root} contains a sweep with different settings: {'; '.join(changes)}. "
                    "Restore the previous values, or pass a new --output-dir."
                )
        file.write(format_versioned_json({"settings": fixed}, FORMAT_VERSION, indent=1))

    def record(self, trial: Trial) -> None:
        (self.root / "trials" / f"{trial.name}.json").write(json.dumps(dump_record(trial)))

    def read_trials(self) -> list[Trial]:
        paths = (self.root / "trials").list_children("trial-")
        files = [path for path in paths if path.name.endswith(".json")]
        return [_read_trial_file(file) for file in files]

    def read_trial(self, values: TrialValues) -> Trial:
        trials = {Trial(trial.values).name: trial for trial in self.read_trials()}
        return trials.get(Trial(values).name, Trial(values))
