"""Pack a batch's clips into windows, and compute each window's features and label.

A window holds one or more clips. Packing needs no audio, so all ranks compute the same examples
and each decodes only its own.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise

import numpy as np

from ray_asr.audio.decoding import SAMPLE_RATE, WINDOW_SAMPLES
from ray_asr.audio.features import (
    WINDOW_SEC,
    WindowFeatures,
    compute_padded_features,
    compute_trimmed_features,
)
from ray_asr.data.augmentation import Augmentation, change_speed
from ray_asr.data.clips import Clip, load_clips
from ray_asr.data.timeline import split_clip
from ray_asr.text.labels import (
    Label,
    TokenSegment,
    add_prompt,
    add_repetition,
    make_label,
    make_no_speech_label,
)
from ray_asr.text.style import (
    NO_STYLE,
    Style,
    add_sentence_style,
    get_missing_style,
    lower_all_caps,
)
from ray_asr.text.vocabulary import MAX_TOKENS, Vocabulary

# Stock decoders stop a window at half of MAX_TOKENS, so packed labels stay below that.
_MAX_PACKED_TOKENS = MAX_TOKENS // 2 - 8
_POWER_FRAME_SAMPLES = 320
_SPEECH_POWER_RATIO = 10 ** (-30 / 10)


@dataclass(frozen=True)
class PackingConfig:
    vocabulary: Vocabulary
    filters: np.ndarray
    seed: int
    task: str = "transcribe"
    padded: bool = False
    packed_share: float = 0.5  # the `_share` fields are the settings of the same names
    timestamp_share: float = 0.5
    stutter_share: float = 0.0
    prompt_share: float = 0.0
    augmentation: Augmentation = field(default_factory=Augmentation)
    learns_language: bool = True  # whether the language token is a target
    missing_styles: Mapping[str, Style] = field(default_factory=dict)  # to ignore, by language

    def lacks_case(self, clip: Clip) -> bool:
        return Style.CASE in self.missing_styles.get(clip.language, NO_STYLE)


@dataclass
class PackedExample:
    """The clips of one window, each with its tokens."""

    clips: list[tuple[Clip, list[int]]]
    timestamps: bool = False
    truncated_clip: Clip | None = None  # its audio fills the rest of the window, without its text
    previous_tokens: Sequence[int] = ()  # of the preceding clip, for the prompt

    @property
    def duration_sec(self) -> float:
        return sum(clip.duration_sec for clip, _ in self.clips)

    def fits_duration(self, clip: Clip) -> bool:
        return self.duration_sec + clip.duration_sec <= WINDOW_SEC

    def fits_text(self, clip: Clip, tokens: list[int]) -> bool:
        """Each segment also takes two timestamp tokens."""
        clips = [*self.clips, (clip, tokens)]
        return sum(len(ids) + 2 * max(len(c.segments), 1) for c, ids in clips) <= _MAX_PACKED_TOKENS


@dataclass(frozen=True)
class Window:
    features: WindowFeatures
    label: Label
    paths: list[str]
    audio_sec: float


@dataclass
class Batch:
    """One rank's shard of a global batch."""

    cursor: int
    windows: list[Window] = field(default_factory=list)
    unreadable: dict[str, str] = field(default_factory=dict)  # the drop reason, by path


def _lower_all_caps(clip: Clip) -> Clip:
    segments = tuple(replace(s, text=lower_all_caps(s.text, clip.language)) for s in clip.segments)
    previous = clip.previous_text and lower_all_caps(clip.previous_text, clip.language)
    text = lower_all_caps(clip.text, clip.language)
    return replace(clip, text=text, segments=segments, previous_text=previous)


def _add_sentence_style(clip: Clip, missing: Style) -> Clip:
    """Ignoring the punctuation of long windows, as for a clip, lets marks follow every word."""
    texts = [segment.text for segment in clip.segments]
    pauses = [b.start_sec - a.start_sec - a.duration_sec for a, b in pairwise(clip.segments)]
    texts = add_sentence_style(texts, [*pauses, math.inf], clip.language, missing)
    segments = tuple(replace(s, text=text) for s, text in zip(clip.segments, texts, strict=True))
    (previous,) = add_sentence_style([clip.previous_text or ""], [math.inf], clip.language, missing)
    text = " ".join(filter(None, texts))
    return replace(clip, text=text, segments=segments, previous_text=previous)


def _make_timeline_examples(
    clip: Clip, config: PackingConfig, rng: np.random.Generator
) -> Iterator[PackedExample]:
    """A window is never packed with other audio. Too dense or too slow a window is split."""
    if missing := config.missing_styles.get(clip.language, NO_STYLE) & get_missing_style(clip.text):
        clip = _add_sentence_style(clip, missing)
    vocabulary, parts = config.vocabulary, [clip]
    is_timed = rng.random() < config.timestamp_share and config.task == "transcribe"
    counts = [len(ids) + 2 for ids in vocabulary.encode([s.text for s in clip.segments])]
    exceeds_window = (
        (clip.end_sec or 0) - (clip.start_sec or 0)
    ) / clip.speed >= WINDOW_SEC and clip.speed != 1
    # Only timestamps can mark a truncated segment, and only at the end of 30 s.
    is_truncated = not clip.segments[-1].text and (not is_timed or clip.speed != 1)
    if exceeds_window or is_truncated or sum(counts) > _MAX_PACKED_TOKENS:
        parts = list(split_clip(clip, counts, _MAX_PACKED_TOKENS))
    for part in parts:
        tokens, previous = vocabulary.encode([part.text, part.previous_text or ""])
        if len(tokens) + 2 * len(part.segments) <= vocabulary.max_text_tokens:
            yield PackedExample(
                [(part, tokens)], is_timed, None, previous * bool(part.previous_text)
            )


def pack_clips(clips: Sequence[Clip], config: PackingConfig, cursor: int) -> list[PackedExample]:
    """Pack the first `packed_share` of the batch's audio. Every other clip gets its own window."""
    rng = np.random.default_rng([config.seed, cursor, 0])
    clips = [config.augmentation.sample_speed(clip, rng) for clip in clips]
    clips = [_lower_all_caps(clip) if config.lacks_case(clip) else clip for clip in clips]
    encoded = config.vocabulary.encode([clip.text for clip in clips])
    quota_sec = (
        0
        if config.padded
        else config.packed_share * sum(c.duration_sec for c in clips if not c.is_timeline)
    )
    examples: list[PackedExample] = []
    open_examples: dict[tuple[str, bool], PackedExample] = {}
    last_tokens: dict[tuple[str, bool], list[int]] = {}
    for clip, tokens in zip(clips, encoded, strict=True):
        if not clip.text:
            examples.append(PackedExample([(clip, [])]))
            continue
        if clip.is_timeline:
            examples += _make_timeline_examples(clip, config, rng)
            continue
        # A window has one language, and does not mix lowercase labels with cased ones.
        group = clip.language, config.lacks_case(clip) and clip.text.islower()
        previous_tokens, last_tokens[group] = last_tokens.get(group, []), tokens
        quota_sec -= clip.duration_sec
        is_in_quota = quota_sec + clip.duration_sec / 2 > 0
        packed = is_in_quota and PackedExample([]).fits_text(clip, tokens)
        example = open_examples.get(group)
        if example and example.timestamps and not example.fits_duration(clip):
            example.truncated_clip = clip
            del open_examples[group]
        elif example and packed and example.fits_duration(clip) and example.fits_text(clip, tokens):
            example.clips.append((clip, tokens))
            continue
        examples.append(example := PackedExample([(clip, tokens)], previous_tokens=previous_tokens))
        if packed:
            # A translation is not time-aligned with its audio.
            is_timed = rng.random() < config.timestamp_share
            example.timestamps = is_timed and config.task == "transcribe"
            open_examples[group] = example
    return examples


def find_speech_bounds_sec(audio: np.ndarray) -> tuple[float, float]:
    """Return the first and last time within 30 dB of the peak power, with a 0.1 s margin."""
    framed = audio[: len(audio) // _POWER_FRAME_SAMPLES * _POWER_FRAME_SAMPLES]
    power = np.square(framed).reshape(-1, _POWER_FRAME_SAMPLES).mean(axis=1)
    if not power.any():
        return 0.0, len(audio) / SAMPLE_RATE
    active = np.flatnonzero(power >= power.max() * _SPEECH_POWER_RATIO)
    start, end = np.array([active[0], active[-1] + 1]) * _POWER_FRAME_SAMPLES / SAMPLE_RATE
    return max(0.0, start - 0.1), min(len(audio) / SAMPLE_RATE, end + 0.1)


def _load_audio(clip: Clip, batch: Batch) -> np.ndarray | None:
    audios, unreadable = load_clips([clip])
    batch.unreadable |= unreadable
    return change_speed(audios[clip], clip.speed) if audios else None


def _make_segments(
    clip: Clip, tokens: list[int], audio: np.ndarray, offset_sec: float, vocabulary: Vocabulary
) -> list[TokenSegment]:
    """Make label segments for a clip at `offset_sec` in its window: only one if it is untimed."""
    if not clip.segments:
        return [TokenSegment(tokens, *np.add(find_speech_bounds_sec(audio), offset_sec))]
    encoded = vocabulary.encode([segment.text for segment in clip.segments])
    times = np.array([(s.start_sec, s.start_sec + s.duration_sec) for s in clip.segments])
    times = offset_sec + np.minimum(times / clip.speed, len(audio) / SAMPLE_RATE)
    return [TokenSegment(ids, *bounds) for ids, bounds in zip(encoded, times, strict=True)]


def _append_window(
    example: PackedExample, config: PackingConfig, rng: np.random.Generator, batch: Batch
) -> None:
    vocabulary, augmentation = config.vocabulary, config.augmentation
    audio, segments, paths = np.zeros(0, np.float32), [], []
    for index, (clip, tokens) in enumerate(example.clips):
        if (samples := _load_audio(clip, batch)) is None:
            continue
        if len(audio) + len(samples) > WINDOW_SAMPLES:
            # A listed duration was too short. The remaining clips get a new window, untruncated.
            overflow = PackedExample(example.clips[index:], example.timestamps)
            _append_window(overflow, config, rng, batch)
            break
        segments += _make_segments(clip, tokens, samples, len(audio) / SAMPLE_RATE, vocabulary)
        paths.append(clip.path)
        audio = np.concatenate([audio, samples])
    if not segments:
        return
    audio_sec, truncated_sec = len(audio) / SAMPLE_RATE, None
    if (clip := example.clips[0][0]).is_timeline and clip.text and not clip.segments[-1].text:
        truncated_sec = segments.pop().start_sec
    if example.truncated_clip and (tail := _load_audio(example.truncated_clip, batch)) is not None:
        start_sec, end_sec = np.add(find_speech_bounds_sec(tail), audio_sec)
        if start_sec < WINDOW_SEC < end_sec:
            audio, truncated_sec = np.concatenate([audio, tail])[:WINDOW_SAMPLES], start_sec
    language, timestamps = example.clips[0][0].language, example.timestamps
    if text := " ".join(clip.text for clip, _ in example.clips):
        label = make_label(
            vocabulary,
            language,
            config.task,
            segments,
            timestamps,
            truncated_sec,
            config.learns_language,
        )
    else:
        label = make_no_speech_label(vocabulary, language, config.task)
    if text and (ignored := config.missing_styles.get(language)):
        label = replace(label, missing_style=ignored & get_missing_style(text))
        if clip.is_timeline:  # it has the punctuation of `_add_sentence_style`
            label = replace(label, missing_style=ignored & Style.CASE)
    if rng.random() < config.stutter_share:
        label = add_repetition(label, vocabulary, rng)
    if config.prompt_share and rng.random() < config.prompt_share:
        label = add_prompt(label, vocabulary, example.previous_tokens)
    audio = augmentation.apply_noise(audio, rng)  # last, since noise hides the speech bounds
    compute_features = compute_padded_features if config.padded else compute_trimmed_features
    features = compute_features(audio, config.filters)
    augmentation.apply_spec_augment(features.mel, len(audio) / SAMPLE_RATE, rng)
    batch.windows.append(Window(features, label, paths, audio_sec))


def make_batch(
    clips: Sequence[Clip], config: PackingConfig, cursor: int, rank: int = 0, trainers: int = 1
) -> Batch:
    """Build the windows of `rank`, shortest first. Unreadable clips are skipped and recorded."""
    examples = sorted(pack_clips(clips, config, cursor), key=lambda example: -example.duration_sec)
    batch, loads = Batch(cursor), [0.0] * trainers
    for index, example in enumerate(examples):
        min_load_rank = loads.index(min(loads))
        loads[min_load_rank] += WINDOW_SEC if config.padded else example.duration_sec + 1
        if min_load_rank == rank:
            rng = np.random.default_rng([config.seed, cursor, 1, index])
            _append_window(example, config, rng, batch)
    batch.windows.sort(key=lambda window: len(window.features))
    return batch
