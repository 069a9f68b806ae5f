"""The study's clips: a clean set, a hard set, and a calibration set for static quantization."""

import io
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import soundfile

from ray_asr.audio.decoding import SAMPLE_RATE
from ray_asr.audio.errors import AudioError
from ray_asr.common.console import log_info
from ray_asr.common.errors import UserError
from ray_asr.common.storage import StoragePath
from ray_asr.config.data import DataSettings
from ray_asr.config.quantize import QuantizeSettings
from ray_asr.data import rows
from ray_asr.data.augmentation import add_noise
from ray_asr.data.clips import make_clips
from ray_asr.evaluation.samples import load_evaluation_clips, sample_clips
from ray_asr.inference.model import InferenceModel


@dataclass(frozen=True)
class StudySets:
    clean: pa.Table
    hard: pa.Table | None  # None means the clean set with added noise
    calibration: pa.Table


def _exclude_clips(clips: pa.Table, *excluded: pa.Table | None) -> pa.Table:
    for table in filter(None, excluded):
        clips = clips.filter(pc.invert(pc.is_in(clips["path"], table["path"].combine_chunks())))
    return clips


def select_sets(
    settings: QuantizeSettings,
    model: InferenceModel,
    calibrates: bool,
    use_legacy_splits: bool = False,
) -> StudySets:
    """Calibrate on unsampled clips, else on dev clips, else on clips held out of the sample."""

    def load_sample(data: DataSettings, split: str, count: int | None) -> tuple[pa.Table, ...]:
        clips = load_evaluation_clips(data, split, model, use_legacy_splits)
        return sample_clips(clips, count, settings.seed)

    clean, unsampled = load_sample(settings, settings.split, settings.max_clips)
    hard = None
    if settings.noisy_data:
        unset_paths = dict.fromkeys(["train_tsv", "test_tsv", "clips_dir", "durations"])
        noisy_settings = settings.model_copy(update=unset_paths | {"data": [settings.noisy_data]})
        hard, _ = load_sample(noisy_settings, settings.split, settings.max_clips)
    count = settings.calibration_clips if calibrates else 0
    if len(unsampled) < count and settings.split == "test":
        with suppress(UserError):  # the corpus has no dev split
            unsampled = pa.concat_tables([unsampled, load_sample(settings, "dev", count)[0]])
    calibration = _exclude_clips(unsampled, clean, hard).slice(0, count)
    if count and not len(calibration):
        calibration, _ = sample_clips(clean, min(count, len(clean) // 4), settings.seed)
        clean, hard = _exclude_clips(clean, calibration), hard and _exclude_clips(hard, calibration)
        log_info(f"{len(calibration)} clips are held out of scoring to calibrate static methods.")
    return StudySets(clean, hard, calibration)


def write_noisy_copy(clips: pa.Table, directory: StoragePath, snr_db: float, seed: int) -> pa.Table:
    """Write the clips with added noise to files, so that every method decodes the same samples."""
    files = [directory / f"{index:06}.flac" for index in range(len(clips))]
    for index, (clip, file) in enumerate(zip(make_clips(clips), files, strict=True)):
        if file.exists():
            continue
        with suppress(AudioError):  # evaluation skips an unreadable clip in both sets
            noisy = add_noise(clip.load_audio(), snr_db, np.random.default_rng([seed, index]))
            soundfile.write(buffer := io.BytesIO(), noisy, SAMPLE_RATE, format="FLAC")
            file.write(buffer.getvalue())
    paths, nulls = pa.array(map(str, files)), pa.nulls(len(clips), pa.float64())
    columns = {"path": paths, "recording_id": paths, "start_sec": nulls, "end_sec": nulls}
    for name, values in columns.items():
        clips = rows.set_column(clips, name, values)
    return clips
