"""The URI of a clip's audio in the report: a link to its file, or the audio itself."""

import base64
import io
from functools import lru_cache
from pathlib import Path
from typing import Any

import soundfile

from ray_asr.audio.decoding import SAMPLE_RATE
from ray_asr.audio.errors import AudioError
from ray_asr.common.errors import UserError
from ray_asr.common.storage import StoragePath
from ray_asr.data.clips import Clip, format_clip_path
from ray_asr.reporting.comparison import WORST_CLIP_COUNT


def get_audio_link(row: dict[str, Any]) -> str | None:
    """A `file:` or object store URI, with an excerpt's times. None if a local file is missing."""
    file = StoragePath.parse(row["recording_id"])
    if file.is_local and not file.exists():
        return None
    uri = Path(file.path).as_uri() if file.is_local else str(file)
    return format_clip_path(uri, row["start_sec"], row["end_sec"]).removesuffix(",")


def encode_audio_uri(row: dict[str, Any]) -> str | None:
    """The model's input audio as an MP3 in a `data:` URI. None if it is unreadable."""
    try:
        return _encode_clip(Clip.from_row(row))
    except AudioError, UserError:
        return None


@lru_cache(maxsize=4 * WORST_CLIP_COUNT)  # the worst clips change little between validations
def _encode_clip(clip: Clip) -> str:
    soundfile.write(mp3 := io.BytesIO(), clip.load_audio().clip(-1, 1), SAMPLE_RATE, format="MP3")
    return f"data:audio/mpeg;base64,{base64.b64encode(mp3.getvalue()).decode()}"
