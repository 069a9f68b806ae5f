"""Checking and resolving a sweep's settings before any trial starts."""

from importlib.util import find_spec
from typing import Any

from ray_asr.common.errors import UserError
from ray_asr.config.sweep import VARIANT, SweepSettings
from ray_asr.training.setup.prepare import resolve_run_paths


def check_searcher_installed(searcher: str) -> None:
    if searcher == "optuna" and not find_spec("optuna"):
        raise UserError("--searcher optuna needs its library: pip install 'optuna>=5,<6'")


def resolve_sweep_paths(settings: SweepSettings) -> SweepSettings:
    """Make every path absolute, including those in `search` and `variants`."""
    varied = settings.varied_names
    if "rank_by" in varied or ("data_weight" in varied and not settings.rank_by):
        raise UserError(
            "Trials with different weights would be ranked by different scores. Pass --rank-by "
            "NAME=WEIGHT for each corpus that should count, outside `search` and `variants`."
        )

    def resolve_value(name: str, value: Any) -> Any:
        return getattr(resolve_run_paths(settings.model_copy(update={name: value})), name)

    def resolve_variant(variant: str) -> dict[str, Any]:
        overrides = settings.expand_variant({VARIANT: variant})
        return {name: resolve_value(name, value) for name, value in overrides.items()}

    search = {
        name: {kind: [resolve_value(name, value) for value in values]}
        for name, (kind, values) in settings.space.items()
        if name != VARIANT
    }
    variants = {variant: resolve_variant(variant) for variant in settings.variants}
    return resolve_run_paths(settings).model_copy(update={"search": search, "variants": variants})
