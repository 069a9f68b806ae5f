"""Generate the synthetic Spanish corpus in ray_asr/demo_corpus/es. It needs espeak-ng.

python scripts/make_demo_corpus.py
"""

import io
import itertools
import random
import re
import shutil
import subprocess
from pathlib import Path

import av
import numpy as np
import soundfile
import soxr

from ray_asr.audio.decoding import SAMPLE_RATE
from ray_asr.audio.probing import read_duration_sec

TEMPLATES = Path(__file__).with_name("demo_sentences.txt")
CORPUS = Path(__file__).parents[1] / "ray_asr" / "demo_corpus" / "es"
BIT_RATE = 16_000
MIN_DURATION_SEC, MAX_DURATION_SEC = 2.0, 3.8
TRAIN_VARIANTS = ["m1", "m2", "m4", "m5", "m7", "f1", "f3", "f5"]
TRAIN_VARIANTS += ["antonio", "miguel", "pedro", "Andrea", "belinda", "steph"]
# Each split's clip count and its espeak-ng variants, which no other split uses.
SPLITS = {
    "dev": (40, ["m3", "f2", "pablo", "linda"]),
    "test": (20, ["m6", "f4"]),
    "train": (290, TRAIN_VARIANTS),
}
FEMALE_VARIANTS = {"f1", "f2", "f3", "f4", "f5", "linda", "Andrea", "belinda", "steph"}
ACCENTS = {"es-419": "Sintético: América", "es": "Sintético: España"}
HEADER = "client_id path sentence up_votes down_votes age gender accents variant locale segment"


def read_sections() -> dict[str, list[str]]:
    sections = re.split(r"^\[(.+)\]$", TEMPLATES.read_text("utf-8"), flags=re.M)
    names, bodies = sections[1::2], sections[2::2]
    return {name: body.strip().splitlines() for name, body in zip(names, bodies, strict=True)}


def generate_sentences(rng: random.Random) -> list[str]:
    """Every sentence once, interleaved so that any prefix uses the patterns about equally."""
    sections, ranked = read_sections(), []
    for pattern in sections["sentence"]:
        slots = [sections[name] for name in re.findall(r"\{(.+?)\}", pattern)]
        template = re.sub(r"\{.+?\}", "{}", pattern)
        choices = [words for words in itertools.product(*slots) if len(set(words)) == len(words)]
        rng.shuffle(choices)
        ranked += [(index, template.format(*words)) for index, words in enumerate(choices)]
    return [sentence for _, sentence in sorted(ranked)]


def synthesize_speech(sentence: str, voice: str, rng: random.Random) -> np.ndarray:
    """The sentence at a random speed and pitch; the speed is adjusted until the duration fits."""
    speed_wpm, pitch = rng.randint(140, 175), rng.randint(35, 65)
    while True:
        command = ["espeak-ng", "-v", voice, "-s", str(speed_wpm), "-p", str(pitch), "--stdout"]
        wav = subprocess.run(command, input=sentence.encode(), capture_output=True, check=True)
        samples, sample_rate = soundfile.read(io.BytesIO(wav.stdout), dtype="float32")
        samples = np.pad(soxr.resample(samples, sample_rate, SAMPLE_RATE), (SAMPLE_RATE // 10, 0))
        if MIN_DURATION_SEC <= (seconds := len(samples) / SAMPLE_RATE) <= MAX_DURATION_SEC:
            return 0.7 * samples / np.abs(samples).max()
        speed_wpm += 5 if seconds > MAX_DURATION_SEC else -5


def write_mp3(path: Path, samples: np.ndarray) -> None:
    frame = av.AudioFrame.from_ndarray(samples[None], format="fltp", layout="mono")
    frame.sample_rate = SAMPLE_RATE
    with av.open(str(path), "w") as file:
        stream = file.add_stream("libmp3lame", SAMPLE_RATE, layout="mono", bit_rate=BIT_RATE)
        file.mux([*stream.encode(frame), *stream.encode(None)])


def write_table(name: str, rows: list[list[str]]) -> None:
    (CORPUS / name).write_text("".join("\t".join(row) + "\n" for row in rows), encoding="utf-8")


def main() -> None:
    rng = random.Random(0)
    clip_count = sum(count for count, _ in SPLITS.values())
    texts = generate_sentences(rng)[:clip_count]
    rng.shuffle(texts)
    shutil.rmtree(CORPUS, ignore_errors=True)
    (CORPUS / "clips").mkdir(parents=True)
    durations = [["clip", "duration[ms]"]]
    for split, (count, variants) in SPLITS.items():
        rows = [HEADER.split()]
        voices = itertools.cycle(itertools.product(ACCENTS, variants))
        for accent, variant in itertools.islice(voices, count):
            if not texts:
                break
            text, clip = texts.pop(), CORPUS / "clips" / f"demo_es_{len(durations):03d}.mp3"
            write_mp3(clip, synthesize_speech(text, f"{accent}+{variant}", rng))
            durations.append([clip.name, str(round(read_duration_sec(str(clip)) * 1000))])
            gender = "female_feminine" if variant in FEMALE_VARIANTS else "male_masculine"
            metadata = ["", gender, ACCENTS[accent], "", "es", ""]
            rows.append([f"espeak-{variant}", clip.name, text, "0", "0", *metadata])
        write_table(f"{split}.tsv", rows)
        print(f"{split}: {len(rows) - 1} clips")
    write_table("clip_durations.tsv", durations)


if __name__ == "__main__":
    main()
