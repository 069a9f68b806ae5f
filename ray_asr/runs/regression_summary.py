"""Comparing two regression checks: the figures, the warnings, and what the checks can't see."""

import math
from dataclasses import dataclass
from typing import Annotated

from ray_asr.common.records import Key
from ray_asr.common.tables import format_table
from ray_asr.runs.regression_store import Measurement, RegressionCheck

_MIN_Z_SCORE = 2


@dataclass(frozen=True)
class Criterion:
    label: str
    quantity: str
    margin: float  # a larger decrease is a regression
    advice: str
    is_proportion: bool = False  # of clips: the decrease must also exceed the sampling error


_LOWER_RATES = "Lower the learning rates or --max-steps"
_USE_LABELS = "To keep it, train on labels that have it, or lower the learning rates"
CRITERIA = {
    "other_languages": Criterion(
        "Detection of other languages",
        "probability of the right language, on synthetic speech",
        0.3,
        "Use the model only for its training languages, and always pass --language",
    ),
    "language": Criterion(
        "Language detection", "probability of the right language", 0.3, "Always pass --language"
    ),
    "no_speech": Criterion(
        "No-speech detection",
        "no-speech probability, on silence and synthetic noise",
        0.1,
        "Remove non-speech before decoding, or the model may write text for it",
    ),
    "speech": Criterion("Speech detection", "1 − no-speech probability", 0.2, _LOWER_RATES),
    "case": Criterion("Case", "hypotheses in mixed case", 0.15, _USE_LABELS, is_proportion=True),
    "punctuation": Criterion(
        "Punctuation", "hypotheses with punctuation", 0.15, _USE_LABELS, is_proportion=True
    ),
    "timestamps": Criterion(
        "Timestamps",
        "clips whose end time is right within 1 s",
        0.3,
        "Raise --timestamp-share",
        is_proportion=True,
    ),
    "long_form": Criterion(
        "Long-form decoding",
        "characters right in concatenated clips",
        0.25,
        "Raise --packed-share and --timestamp-share",
    ),
}
_LIMITATIONS = (
    "Only clear damage shows in this small sample. Without your own audio, the check can't see "
    "real noise, real long recordings, or the WER of other languages and their detection in real "
    "speech. --val-data NAME=PATH adds clips of another language or domain."
)


@dataclass(frozen=True)
class RegressionRow:
    name: Annotated[str, Key("name")]
    language: Annotated[str, Key("language")]
    before: Annotated[float | None, Key("before")]
    after: Annotated[float | None, Key("after")]
    regressed: Annotated[bool, Key("regressed")]

    @property
    def label(self) -> str:
        return CRITERIA[self.name].label + f" ({self.language})" * bool(self.language)

    @property
    def quantity(self) -> str:
        return CRITERIA[self.name].quantity

    def format_values(self) -> list[str]:
        return ["n/a" if value is None else f"{value:.0%}" for value in (self.before, self.after)]

    def format_warning(self, step: int) -> str:
        before, after = self.format_values()
        return (
            f"{self.label} regressed from {before} to {after} at step {step} ({self.quantity}). "
            f"{CRITERIA[self.name].advice}."
        )


@dataclass(frozen=True)
class RegressionSummary:
    """The field names are also keys of `status --json`."""

    before_step: Annotated[int | None, Key("before_step")]  # None if it was not checked
    after_step: Annotated[int | None, Key("after_step")]
    rows: Annotated[list[RegressionRow], Key("rows")]
    warnings: Annotated[list[str], Key("warnings")]
    limitations: Annotated[str, Key("limitations")]

    def is_comparison_of(self, step: int) -> bool:
        return self.before_step is not None and self.after_step == step

    def format_cells(self) -> list[list[str]]:
        """A table whose first row is its header."""
        after = "After" if self.after_step is None else f"After (step {self.after_step})"
        rows = [
            [row.label, *row.format_values(), "regressed" * row.regressed, row.quantity]
            for row in self.rows
        ]
        return [["Regression check", "Before", after, "", "Measured as"], *rows]

    def format_text(self) -> str:
        return f"{format_table(self.format_cells(), align='<>><<')}\n{self.limitations}"


def _has_regressed(before: Measurement, after: Measurement) -> bool:
    criterion, mean = CRITERIA[after.name], (before.value + after.value) / 2
    standard_error = math.sqrt(2 * mean * (1 - mean) / after.clip_count) * criterion.is_proportion
    return before.value - after.value > max(criterion.margin, _MIN_Z_SCORE * standard_error)


def _index_measurements(check: RegressionCheck | None) -> dict[tuple[str, str, str], Measurement]:
    measurements = check.measurements if check else []
    return {(m.name, m.language, m.sample_digest): m for m in measurements if m.name in CRITERIA}


def compare_checks(
    before: RegressionCheck | None, after: RegressionCheck | None
) -> RegressionSummary | None:
    """None if there is neither check. Only measurements of the same audio are compared."""
    if not (before or after):
        return None
    old, new = _index_measurements(before), _index_measurements(after)
    exempt_names = ("case", "punctuation") if after and after.learns_label_style else ()
    rows = []
    for key in sorted(new or old, key=lambda key: (list(CRITERIA).index(key[0]), key[1])):
        values = [side[key].value if key in side else None for side in (old, new)]
        is_compared = key in old and key in new and key[0] not in exempt_names
        regressed = is_compared and _has_regressed(old[key], new[key])
        rows.append(RegressionRow(key[0], key[1], values[0], values[1], regressed))
    warnings = [row.format_warning(after.step) for row in rows if after and row.regressed]
    limitations = "The starting model was not checked, so no regression can show. " * (not before)
    steps = [check.step if check else None for check in (before, after)]
    return RegressionSummary(steps[0], steps[1], rows, warnings, limitations + _LIMITATIONS)
