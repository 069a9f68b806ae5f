"""Settings of a sweep: the training settings and the search space."""

import math
from typing import Annotated, Any, Literal, Self, cast, get_args

from pydantic import BeforeValidator, PositiveInt, TypeAdapter, ValidationError, model_validator

from ray_asr.common.errors import suggest_match
from ray_asr.config.base import PathText, SettingsGroup
from ray_asr.config.settings_file import parse_json
from ray_asr.config.train import TrainSettings

DistributionKind = Literal["grid", "choice", "uniform", "loguniform"]
SearchSpace = dict[str, tuple[DistributionKind, list[Any]]]

_UNSEARCHABLE = ("output_dir", "address", "validator", "config")
VARIANT = "variant"  # the dimension that `variants` adds to the space
MAX_TRIALS = 10_000


def _parse_json(value: Any) -> Any:
    return parse_json(value) if isinstance(value, str) else value


def _validate_value(name: str, value: Any) -> Any:
    fields = TrainSettings.model_fields
    if name not in fields:
        raise ValueError(f"search: there is no setting {name}.{suggest_match(name, fields)}")
    if name in _UNSEARCHABLE:
        raise ValueError(f"search: all trials share one {name}. Set it outside `search`.")
    annotation: Any = Annotated[fields[name].annotation, *fields[name].metadata, None]
    try:
        return TypeAdapter(annotation).validate_python(value)
    except ValidationError as error:
        reason = error.errors()[0]["msg"]
        raise ValueError(f"search: {name} can't be {value!r}: {reason}.") from None


def _parse_dimension(name: str, spec: Any) -> tuple[DistributionKind, list[Any]]:
    [(kind, values)] = spec.items() if isinstance(spec, dict) and len(spec) == 1 else [("", spec)]
    kind = kind.replace("-", "").replace("_", "")
    if kind not in get_args(DistributionKind) or not (values and isinstance(values, list)):
        raise ValueError(
            f"search: write {name} as {{grid: [A, B, ...]}}, {{choice: [A, B, ...]}}, "
            "{uniform: [LOW, HIGH]} or {loguniform: [LOW, HIGH]}."
        )
    values = [_validate_value(name, value) for value in values]
    if kind.endswith("uniform"):
        is_range = len(values) == 2 and all(type(value) in (int, float) for value in values)
        if not is_range or values[0] >= values[1] or (kind == "loguniform" and values[0] <= 0):
            raise ValueError(
                f"search: {name} needs two numbers, the lower first, and above 0 for loguniform."
            )
    return cast(DistributionKind, kind), values


class SearchSettings(SettingsGroup):
    """Search"""

    output_dir: PathText | None = "runs/sweep"
    """The sweep directory. If it contains a sweep, that sweep resumes."""
    search: Annotated[dict[str, Any], BeforeValidator(_parse_json)] = {}
    """The settings to search, each as grid, choice, uniform or loguniform. Usually in --config."""
    variants: Annotated[dict[str, dict[str, Any]], BeforeValidator(_parse_json)] = {}
    """Named sets of settings to compare at every point of the search. Usually in --config."""
    samples: PositiveInt | None = None
    """Samples per grid point; with Optuna, the total trial count. Default: 1 for a grid, else 8."""
    searcher: Literal["random", "optuna"] = "random"
    """The search algorithm."""
    asha: bool = True
    """Disable ASHA early stopping, so that every trial runs to completion."""
    parallel: PositiveInt = 1
    """The number of concurrent trials."""

    @model_validator(mode="after")
    def _check_space(self) -> Self:
        if not self.space:
            raise ValueError("There is nothing to sweep. Pass a --config with `search` in it.")
        grid_sizes = [len(values) for kind, values in self.space.values() if kind == "grid"]
        point_count = math.prod(grid_sizes) if self.searcher == "random" else 1
        if self.sample_count * point_count > MAX_TRIALS:
            raise ValueError(
                f"The sweep exceeds the limit of {MAX_TRIALS:,} trials. Lower --samples, or "
                "replace some `grid` entries with `choice`."
            )
        for name in self.variants:
            if overlap := self.expand_variant({VARIANT: name}).keys() & self.search.keys():
                raise ValueError(f"The variant {name} sets {min(overlap)}, which is searched too.")
        return self

    @property
    def space(self) -> SearchSpace:
        space: SearchSpace = {VARIANT: ("grid", list(self.variants))} if self.variants else {}
        return space | {name: _parse_dimension(name, spec) for name, spec in self.search.items()}

    def expand_variant(self, values: dict[str, Any]) -> dict[str, Any]:
        """A trial's values, with the variant's name replaced by the variant's settings."""
        variant = self.variants[values[VARIANT]] if VARIANT in values else {}
        searched = {name: value for name, value in values.items() if name != VARIANT}
        return {name: _validate_value(name, value) for name, value in variant.items()} | searched

    @property
    def varied_names(self) -> set[str]:
        return set(self.search).union(*self.variants.values())

    @property
    def sample_count(self) -> int:
        is_grid = all(kind == "grid" for kind, _ in self.space.values())
        return self.samples or (1 if is_grid and self.searcher == "random" else 8)


class SweepSettings(SearchSettings, TrainSettings):
    """All settings of `ray-asr sweep`."""

    @model_validator(mode="after")
    def _reject_dry_run(self) -> Self:
        if self.dry_run or "dry_run" in self.varied_names:
            raise ValueError("A sweep has no --dry-run. Dry-run one trial with `ray-asr train`.")
        return self

    def make_trial_settings(self, values: dict[str, Any], output_dir: str) -> TrainSettings:
        overrides = self.expand_variant(values) | {"output_dir": output_dir}
        shared = self.model_dump(include=set(TrainSettings.model_fields), exclude_unset=True)
        return TrainSettings(**TrainSettings._merge_values(shared, overrides))
