"""Settings for comparing transcripts."""

from typing import Literal

from ray_asr.config.base import SettingsGroup

Normalizer = Literal["default", "none", "whisper-basic", "whisper-english"]


class ScoringSettings(SettingsGroup):
    """Scoring"""

    normalizer: Normalizer = "default"
    """The text normalizer for WER and CER. The default removes case and punctuation and keeps
    diacritics; Whisper's two normalizers are for comparison with published results."""
