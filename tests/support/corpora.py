"""Small corpora of tones, in each format that the readers support."""

import hashlib
import io
import json
import tarfile
from functools import cache
from pathlib import Path

import av
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ray_asr.common.storage import StoragePath
from ray_asr.config.data import DataSettings
from ray_asr.data.manifest import build_unchecked_manifest
from ray_asr.data.readers.context import ReadContext
from ray_asr.data.readers.discovery import read_corpus
from ray_asr.data.rows import SPLITS

CODECS = {
    "mp3": ("mp3", "libmp3lame"),
    "wav": ("wav", "pcm_s16le"),
    "flac": ("flac", "flac"),
    "opus": ("ogg", "libopus"),
    "m4a": ("ipod", "aac"),
    "webm": ("webm", "libopus"),
}
COMMON_VOICE_COLUMNS = ["client_id", "path", "sentence", "up_votes", "down_votes"]
COMMON_VOICE_COLUMNS += ["age", "gender", "accents", "locale"]


def make_tone(duration_sec, sample_rate):
    indices = np.arange(round(duration_sec * sample_rate))
    return (0.5 * np.sin(2 * np.pi * 440 * indices / sample_rate)).astype("f")


def encode_audio(channels, sample_rate, suffix, title=None, **options):
    """Encode samples of shape [channels, samples] to the bytes of an audio file."""
    layout, content = ["mono", "stereo"][len(channels) - 1], io.BytesIO()
    frame = av.AudioFrame.from_ndarray(np.array(channels), format="fltp", layout=layout)
    frame.sample_rate = sample_rate
    with av.open(content, "w", format=CODECS[suffix][0], options=options) as file:
        file.metadata.update({"title": title} if title else {})
        stream = file.add_stream(CODECS[suffix][1], sample_rate, layout=layout)
        file.mux([*stream.encode(frame), *stream.encode(None)])
    return content.getvalue()


@cache
def make_audio_bytes(duration_sec=1.0, suffix="wav", title=None):
    return encode_audio([make_tone(duration_sec, 16000)], 16000, suffix, title)


def make_distinct_audio_bytes(name, duration_sec=1.0, suffix="wav"):
    """A tone whose title tag depends on `name`: byte-identical files would be dropped as leaks."""
    title = hashlib.sha256(str(name).encode()).hexdigest()[:16]
    if suffix in ("opus", "webm"):  # their headers have checksums
        return make_audio_bytes(duration_sec, suffix, title)
    return make_audio_bytes(duration_sec, suffix, "?" * 16).replace(b"?" * 16, title.encode(), 1)


def write_file(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def write_clip(path, duration_sec=1.0):
    return write_file(path, make_distinct_audio_bytes(path, duration_sec, path.suffix[1:]))


def make_common_voice_table(directory, name, clips, locale="es"):
    """Write an unquoted Common Voice table and its audio. Each clip is a dict of cell overrides."""
    lines = [COMMON_VOICE_COLUMNS]
    for index, clip in enumerate(clips):
        cells = {"client_id": f"{name}-{index}", "path": f"{name}_{index}.mp3"}
        cells |= {"sentence": f"Frase {name} {index}.", "up_votes": 2, "down_votes": 0}
        cells |= {"locale": locale} | clip
        write_clip(directory / "clips" / cells["path"], clip.get("seconds", 1.0))
        lines.append([str(cells.get(column, "")) for column in COMMON_VOICE_COLUMNS])
    return write_file(directory / f"{name}.tsv", "".join("\t".join(line) + "\n" for line in lines))


def make_common_voice(directory, train=({},) * 4, locale="es"):
    make_common_voice_table(directory, "train", train, locale)
    for name in ["dev", "test"]:
        make_common_voice_table(directory, name, [{}, {}], locale)
    return directory


def make_archive(directory, archive):
    with tarfile.open(archive, "w:gz") as tar:
        tar.add(directory, f"cv-corpus-26.0/{directory.name}")
    return archive


def make_spontaneous_speech(directory):
    lines = ["client_id\taudio_file\tduration_ms\tprompt\ttranscription\tlanguage\tsplit"]
    for index, split in enumerate(["train", "train", "dev", "test", ""]):
        name = write_clip(directory / "audios" / f"spontaneous-speech-gl-{index}.mp3").name
        text = f"Resposta {index}" if split else ""
        lines.append(f"s{index}\t{name}\t1000\tQue tal?\t{text}\tGalician\t{split}")
    return write_file(directory / "ss-corpus-gl.tsv", "\n".join(lines)).parent


def make_audio_directory(directory, count=4, table="metadata.csv"):
    suffixes = list(CODECS)
    names = [
        write_clip(directory / f"{n}.{suffixes[n % len(suffixes)]}").name for n in range(count)
    ]
    rows = [{"file_name": name, "text": f"Nota {n}."} for n, name in enumerate(names)]
    if table.endswith(".jsonl"):
        lines = map(json.dumps, rows)
    else:
        delimiter = "\t" if table.endswith(".tsv") else ","
        lines = map(delimiter.join, [rows[0], *map(dict.values, rows)])
    return write_file(directory / table, "\n".join(lines)).parent


def make_nemo_manifest(directory, name="train_manifest.json"):
    recording = str(write_clip(directory / f"{name}.wav", 4.0))
    rows = (
        {"audio_filepath": recording, "offset": n, "duration": 1.0, "text": f"t {n}", "lang": "de"}
        for n in range(4)
    )
    return write_file(directory / name, "\n".join(map(json.dumps, rows)))


def make_librispeech(directory, subsets=("train-clean-100", "dev-clean", "test-clean")):
    for speaker, subset in enumerate(subsets):
        chapter = directory / subset / str(speaker) / "7"
        names = [write_clip(chapter / f"{speaker}-7-000{n}.flac").stem for n in range(3)]
        lines = [f"{name} LINE {'ABC'[n]}\n" for n, name in enumerate(names)]
        write_file(chapter / f"{speaker}-7.trans.txt", "".join(lines))
    return directory


def make_embedded_audio(split, count=3):
    """Make a table as `datasets` stores it, with its features in the schema's metadata."""
    import datasets

    contents = [make_distinct_audio_bytes(f"{split} {n}", 1 + n / 2) for n in range(count)]
    audio = [{"bytes": content, "path": f"{n}.wav"} for n, content in enumerate(contents)]
    texts = [f"Phrase {split} {n}" for n in range(count)]
    features = {"audio": datasets.Audio(), "transcription": datasets.Value("string")}
    features |= {"gender": datasets.ClassLabel(names=["male", "female"])}
    features |= {"language": datasets.Value("string")}
    cells = {"audio": audio, "transcription": texts, "gender": [n % 2 for n in range(count)]}
    return pa.table(cells | {"language": ["fr"] * count}, datasets.Features(features).arrow_schema)


def make_parquet_dataset(directory):
    (directory / "data").mkdir(parents=True)
    for split in ["train", "validation", "test"]:
        path = directory / "data" / f"{split}-00000-of-00001.parquet"
        pq.write_table(make_embedded_audio(split), path)
    return directory


def make_saved_dataset(directory):
    import datasets

    splits = {name: datasets.Dataset(make_embedded_audio(name)) for name in ["train", "validation"]}
    datasets.DatasetDict(splits).save_to_disk(directory)
    return directory


def upload_directory(directory, uri):
    for file in filter(Path.is_file, directory.rglob("*")):
        (StoragePath.parse(uri) / file.relative_to(directory).as_posix()).write(file.read_bytes())
    return uri


def read_manifest(data, vocabulary=None, **settings):
    return build_unchecked_manifest(DataSettings(data=data, **settings), vocabulary)


def get_split_sizes(manifest):
    return [len(manifest.get_split(name)) for name in ["train", "dev", "test"]]


def get_texts(manifest):
    return manifest.clips["text"].to_pylist()


def get_drop_reasons(manifest):
    """Return each dropped clip's reason, by file name."""
    return {row["path"].rpartition("/")[2]: row["reason"] for row in manifest.dropped.to_pylist()}


def make_unsplit_corpus(directory, speakers, clip_count=3):
    """Add clips to `directory`'s metadata.csv, which names no splits."""
    table = directory / "metadata.csv"
    lines = table.read_text().splitlines() if table.exists() else ["file_name,text,speaker,lang"]
    for speaker in speakers:
        for index in range(clip_count):
            name = write_clip(directory / f"{speaker}_{index}.wav", 1 + index / 4).name
            lines.append(f"{name},Frase {index} de {speaker},{speaker},es")
    return write_file(table, "\n".join(lines)).parent


def get_file_names(clips):
    return [path.rpartition("/")[2] for path in clips["path"].to_pylist()]


def write_table(path, indices, text="text", **columns):
    """Write a CSV or TSV table whose clip `n` is `n.wav`, and give each clip its own duration."""
    rows = [["path", "text", *columns]]
    for row, n in enumerate(indices):
        name = write_clip(path.parent / f"{n}.wav", 1 + n / 10).name
        rows.append([name, f"{text} {n}", *(cells[row] for cells in columns.values())])
    delimiter = "\t" if path.suffix == ".tsv" else ","
    return write_file(path, "\n".join(map(delimiter.join, rows)))


def read_source(source, splits=SPLITS, is_legacy=False, **settings):
    """Read one source's rows, without assigning splits or opening its audio."""
    return read_corpus(str(source), ReadContext(DataSettings(**settings), splits, is_legacy))


def get_spans(corpus):
    return list(
        zip(*corpus.rows.select(["start_sec", "end_sec"]).to_pydict().values(), strict=True)
    )


def get_ignored_names(corpus):
    return sorted(path.rpartition("/")[2] for path in corpus.ignored)
