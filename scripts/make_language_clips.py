"""Generate the regression check's clips in ray_asr/evaluation/language_clips. It needs espeak-ng.

python scripts/make_language_clips.py
"""

import io
import subprocess
from pathlib import Path

import soundfile

DIRECTORY = Path(__file__).parents[1] / "ray_asr" / "evaluation" / "language_clips"
# By espeak-ng voice. whisper-tiny identifies these languages, and few others, in synthetic speech.
SENTENCES = {
    "en-us": "The train to the airport leaves at seven in the morning.",
    "de": "Der Zug zum Flughafen fährt um sieben Uhr morgens ab.",
    "it": "Il treno per l'aeroporto parte alle sette del mattino.",
}


def main() -> None:
    DIRECTORY.mkdir(exist_ok=True)
    for voice, sentence in SENTENCES.items():
        command = ["espeak-ng", "-v", voice, "-s", "150", "--stdout"]
        wav = subprocess.run(command, input=sentence.encode(), capture_output=True, check=True)
        soundfile.write(DIRECTORY / f"{voice[:2]}.mp3", *soundfile.read(io.BytesIO(wav.stdout)))


if __name__ == "__main__":
    main()
