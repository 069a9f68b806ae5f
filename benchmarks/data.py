"""Data loading: the first batch, the stream, audio decoding and duration checks.

python -m benchmarks.data first-batch --rows 1700000 --folder /tmp/big [--cursor 10000]
python -m benchmarks.data stream --data cv-corpus/es --workers 8
python -m benchmarks.data decode --data cv-corpus/es
python -m benchmarks.data durations --data cv-corpus/es --clips 10000
"""

import argparse
import hashlib
import os
import resource
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing
from itertools import islice
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
import soundfile

import ray_asr
from ray_asr.audio.decoding import SAMPLE_RATE, load_audio
from ray_asr.audio.features import compute_log_mel, get_mel_filters
from ray_asr.cluster.prefetch import StreamTimes, prefetch_batches
from ray_asr.cluster.runtime import connect, preload_workers
from ray_asr.common.hub import fetch_model
from ray_asr.config.data import DataSettings
from ray_asr.data.clips import AUDIO_COLUMNS
from ray_asr.data.durations import read_durations
from ray_asr.data.manifest import build_manifest
from ray_asr.data.packing import Batch, PackingConfig, make_batch
from ray_asr.data.sampler import DurationBatchSampler
from ray_asr.text.vocabulary import Vocabulary

DEMO_CORPUS = Path(ray_asr.__file__).parent / "demo_corpus" / "es"
HEADER = (
    "client_id\tpath\tsentence_id\tsentence\tsentence_domain\tup_votes\tdown_votes\tage\tgender\t"
    "accents\tvariant\tlocale\tsegment\n"
)
SPEAKER_COUNT = 26_000
DEV_ROW_COUNT = 1000
STEP_SEC, GPU_STEP_SEC = 120, 480
EXPECTED_BATCHES = 100_000
DISTINCT_CLIP_COUNT = 100
RECORDING_SEC = 600
EXCERPT_SEC = 5
SUBTYPES = {"WAV": "PCM_16", "FLAC": "PCM_16", "MP3": "MPEG_LAYER_III", "OGG": "OPUS"}


def make_corpus(directory: Path, row_count: int) -> None:
    """Write a Common Voice release with realistic rows. Its clips are hard links to demo clips."""
    demo = build_manifest(DataSettings(data=[str(DEMO_CORPUS)])).clips.to_pylist()
    originals = shutil.copytree(DEMO_CORPUS / "clips", directory / "originals")
    (directory / "clips").mkdir()
    with (
        (directory / "train.tsv").open("w", encoding="utf-8") as train,
        (directory / "dev.tsv").open("w", encoding="utf-8") as dev,
        (directory / "clip_durations.tsv").open("w", encoding="utf-8") as durations,
    ):
        train.write(HEADER)
        dev.write(HEADER)
        durations.write("clip\tduration[ms]\n")
        for row in range(row_count + DEV_ROW_COUNT):
            clip, name = demo[row % len(demo)], f"common_voice_es_{row:08d}.mp3"
            os.link(f"{originals}/{clip['path'].rpartition('/')[2]}", f"{directory}/clips/{name}")
            speaker = hashlib.sha512(b"%d" % (row % SPEAKER_COUNT)).hexdigest()
            (train if row < row_count else dev).write(
                f'{speaker}\t{name}\t{row:064x}\t"Boletín {row}": {clip["text"]}\t\t2\t0\t'
                "twenties\tmale_masculine\tChileno: Chile, Cuyo\t\tes\t\n"
            )
            durations.write(f"{name}\t{round(clip['duration'] * 1000)}\n")


def benchmark_first_batch(directory: Path, row_count: int, cursor: int) -> None:
    """Time from the tables on disk to a decoded batch, through the same calls as training."""
    corpus = directory / str(row_count)
    if not corpus.exists():
        make_corpus(corpus, row_count)
    vocabulary = Vocabulary.load(fetch_model("whisper-tiny", weights=False))
    packing = PackingConfig(vocabulary, get_mel_filters(80), seed=0)
    with connect():
        from ray_asr.cluster.stream import stream_batches

        start = time.perf_counter()
        manifest = build_manifest(DataSettings(data=[str(corpus)]), vocabulary)
        manifest.compute_fingerprint()
        read_sec = time.perf_counter() - start
        sampler = DurationBatchSampler(manifest.get_split("train"), STEP_SEC, seed=0)
        batch = next(stream_batches(sampler, packing, cursor, EXPECTED_BATCHES))
        total_sec = time.perf_counter() - start
        # On Linux, ru_maxrss is in KiB.
        peak_gb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
        rss_gb = psutil.Process().memory_info().rss / 1e9
    audio_sec = sum(window.audio_sec for window in batch.windows)
    print(
        f"{len(manifest.get_split('train')):,} rows, step {cursor:,}: manifest in "
        f"{read_sec:.1f} s, first batch ({audio_sec:.0f} s of audio) in {total_sec:.1f} s; "
        f"driver RSS {rss_gb:.2f} GB, peak {peak_gb:.2f} GB"
    )


def benchmark_stream(data: str, worker_count: int, batch_count: int) -> None:
    """Batches through Ray Data to a trainer that takes no time, against one process without Ray."""
    preload_workers(None)
    vocabulary = Vocabulary.load(fetch_model("whisper-tiny", weights=False))
    packing = PackingConfig(vocabulary, get_mel_filters(80), seed=0)
    clips = build_manifest(DataSettings(data=[data])).get_split("train")
    sampler, times = DurationBatchSampler(clips, GPU_STEP_SEC, seed=0), StreamTimes()

    def measure_throughput(batches: Iterator[Batch], count: int) -> str:
        list(islice(batches, worker_count))
        start = time.perf_counter()
        audio_sec = sum(w.audio_sec for batch in islice(batches, count) for w in batch.windows)
        return f"{audio_sec / (time.perf_counter() - start):.0f} audio seconds per second"

    with connect():
        from ray_asr.cluster.stream import stream_batches

        expected_count = worker_count + batch_count
        stream = stream_batches(sampler, packing, 0, expected_count, worker_count, times=times)
        with closing(prefetch_batches(stream, times)) as batches:
            print(f"{worker_count} workers: {measure_throughput(batches, batch_count)}")
    serial = (make_batch(sampler.get_batch(i), packing, i) for i in range(expected_count))
    print(f"one process: {measure_throughput(serial, 8)}")


def benchmark_audio_decoding(data: str) -> None:
    paths = build_manifest(DataSettings(data=[data])).clips["path"].to_pylist()[:1000]
    filters, sample_count = get_mel_filters(80), 0
    start = time.process_time()  # summed over threads, which gives the throughput per core
    for path in paths:
        audio = load_audio(path)
        compute_log_mel(audio, filters)
        sample_count += len(audio)
    throughput = sample_count / SAMPLE_RATE / (time.process_time() - start)
    print(f"{len(paths)} clips to log-mel at {throughput:.0f} audio seconds per second per core")


def link_copies(files: list[Path], count: int) -> list[str]:
    """Return `count` distinct paths, as hard links to `files`."""
    links = [files[index % len(files)].with_suffix(f".{index}") for index in range(count)]
    for index, link in enumerate(links):
        link.hardlink_to(files[index % len(files)])
    return list(map(str, links))


def time_durations(title: str, rows: list[tuple[str, float | None, float | None]]) -> None:
    clips = pa.table(list(zip(*rows, strict=True)), names=AUDIO_COLUMNS)
    start = time.process_time()
    durations = read_durations(clips)["duration"]
    cpu_sec = time.process_time() - start
    print(f"{len(clips):,} {title}: {cpu_sec:.1f} CPU-seconds, {durations.null_count} dropped")


def benchmark_durations(data: str, clip_count: int) -> None:
    """Time the uncached check of `data`'s speech in each format, as files and as excerpts."""
    paths = build_manifest(DataSettings(data=[data])).clips["path"].to_pylist()
    audios = [load_audio(path) for path in paths[:DISTINCT_CLIP_COUNT]]
    recording = np.resize(np.concatenate(audios), RECORDING_SEC * SAMPLE_RATE)
    starts = range(0, RECORDING_SEC, EXCERPT_SEC)
    for format, subtype in SUBTYPES.items():
        with tempfile.TemporaryDirectory() as directory:
            files = [Path(directory, str(index)) for index in range(len(audios) + 1)]
            for file, audio in zip(files, [*audios, recording], strict=True):
                soundfile.write(file, audio, SAMPLE_RATE, subtype, format=format)
            links = link_copies(files[:-1], clip_count)
            time_durations(f"{format} files", [(link, None, None) for link in links])
            links = link_copies(files[-1:], clip_count // len(starts) + 1)
            rows = [(link, start, start + EXCERPT_SEC) for link in links for start in starts]
            time_durations(f"{format} excerpts", rows[:clip_count])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    subparser = commands.add_parser("first-batch")
    subparser.add_argument("--folder", type=Path, required=True, help="corpus cache directory")
    subparser.add_argument("--rows", type=int, default=1_700_000)
    subparser.add_argument("--cursor", type=int, default=0)
    commands.add_parser("decode").add_argument("--data", default=str(DEMO_CORPUS))
    subparser = commands.add_parser("durations")
    subparser.add_argument("--data", default=str(DEMO_CORPUS))
    subparser.add_argument("--clips", type=int, default=10_000)
    subparser = commands.add_parser("stream")
    subparser.add_argument("--data", default=str(DEMO_CORPUS))
    subparser.add_argument("--workers", type=int, default=os.process_cpu_count())
    subparser.add_argument("--batches", type=int, default=64)
    options = parser.parse_args()
    if options.command == "stream":
        benchmark_stream(options.data, options.workers, options.batches)
    elif options.command == "decode":
        benchmark_audio_decoding(options.data)
    elif options.command == "durations":
        benchmark_durations(options.data, options.clips)
    else:
        benchmark_first_batch(options.folder, options.rows, options.cursor)


if __name__ == "__main__":
    main()
