"""Settings that select and filter a corpus."""

import os
import re
from pathlib import Path
from typing import Annotated, Any, Protocol, Self

from pydantic import Field

from ray_asr.config.base import Alias, PathText, PathTexts, SettingsGroup, StringList

HUB_ID = re.compile(
    r"(?P<repo>(?P<owner>\w[\w.-]*)/[\w.-]+)(:(?P<config>[\w.-]+))?(@(?P<revision>[\w./-]+))?"
)


class InMemoryTable(Protocol):
    """A `datasets.Dataset` or `DatasetDict`, an Arrow table or a DataFrame, for the Python API."""

    @property
    def shape(self) -> Any: ...


def is_hub_id(source: str) -> bool:
    """Whether `source` is OWNER/NAME[:CONFIG][@REVISION], and OWNER is not a local path."""
    match = HUB_ID.fullmatch(source)
    return match is not None and not Path(match["owner"]).exists()


def _make_absolute(path: str) -> str:
    return path if "://" in path else os.path.normpath(Path(path).expanduser().absolute())


def resolve_source(source: str) -> str:
    """A hub id as it is, and a path as an absolute one."""
    return source if is_hub_id(source) else _make_absolute(source)


class DataSettings(SettingsGroup):
    """Data"""

    data: PathTexts = []
    """The corpus: a Common Voice directory or .tar.gz, a table or a directory with one, audio with
    .txt, .srt or .vtt files, a NeMo, Lhotse or Kaldi manifest, LJSpeech, LibriSpeech, or a Hugging
    Face dataset (directory, Parquet, OWNER/NAME[:CONFIG][@REVISION]). May be on S3. May be
    repeated."""
    audio_column: str | None = None
    """The column of audio paths, if its name is unusual or two columns qualify."""
    text_column: str | None = None
    """The column of transcripts, if its name is unusual or two columns qualify."""
    train_tsv: PathText | None = None
    """A table to train on, instead of the corpus's train split."""
    test_tsv: PathText | None = None
    """A table to validate on, instead of the corpus's dev split."""
    clips_dir: PathText | None = None
    """The directory of audio files, if it is not next to the tables."""
    durations: PathText | None = None
    """The table of clip durations, if it is not next to the other tables."""
    use_validated: bool = False
    """Train on Common Voice's validated.tsv, excluding dev and test speakers and sentences."""
    language: Annotated[str | None, Alias("whisper_language")] = None
    """Whisper's code or name for the language. Default: the corpus's language."""
    keep_empty_text: bool = False
    """Train on rows with an empty text as non-speech examples. They are not validated on."""
    exclude: PathTexts = []
    """A CSV file whose `path` column lists clips to leave out, as `audit` writes. May be
    repeated."""
    min_duration: float = Field(default=0.1, ge=0, lt=30)
    """Drop clips shorter than this many seconds."""
    max_duration: float = Field(default=30.0, gt=0, le=30)
    """Drop clips longer than this many seconds."""
    min_up_votes: int = Field(default=0, ge=0)
    """Drop clips with fewer up votes than this."""
    max_down_votes: int | None = Field(default=None, ge=0)
    """Drop clips with more down votes than this. Default: clips with more down than up votes."""
    min_chars_per_sec: float = Field(default=0.0, ge=0)
    """Drop clips with fewer characters of text per second of audio than this."""
    max_chars_per_sec: float = Field(default=40.0, gt=0)
    """Drop clips with more characters of text per second of audio than this."""
    max_tokens: int | None = Field(default=None, gt=0)
    """Drop clips whose text has more tokens than this. Default: the decoder's token limit."""
    max_per_sentence: int | None = Field(default=None, gt=0)
    """Train on at most this many recordings of one sentence. Default: all."""
    accent: StringList = []
    """Keep clips whose accent has a word with this prefix, such as chile. May be repeated."""
    age: StringList = []
    """Keep clips of this age, such as twenties. May be repeated."""
    gender: StringList = []
    """Keep clips of this gender, such as female. May be repeated."""
    max_bad_share: float = Field(default=0.2, ge=0, le=1)
    """Fail if more than this fraction of the clips has unreadable audio or an invalid row."""

    def resolve_paths(self) -> Self:
        """A copy with absolute paths, which is independent of the working directory."""
        names = ["train_tsv", "test_tsv", "clips_dir", "durations"]
        paths = {name: _make_absolute(path) for name in names if (path := getattr(self, name))}
        data = [resolve_source(source) for source in self.data]
        exclude = list(map(_make_absolute, self.exclude))
        return self.model_copy(update={**paths, "data": data, "exclude": exclude})


class TimelineSettings(SettingsGroup):
    """Long recordings"""

    timeline: bool = True
    """Treat the segments of a recording as separate clips. Default: train on windows that are cut
    from the recording, and score it by long-form decoding."""
