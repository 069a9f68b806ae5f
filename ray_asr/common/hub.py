"""Resolving and downloading a Hugging Face Whisper model, from a directory or the hub."""

import json
import re
from contextlib import suppress
from pathlib import Path

from huggingface_hub import constants, snapshot_download
from huggingface_hub.errors import LocalEntryNotFoundError

from ray_asr.common.errors import UserError

_SHORT_NAME = re.compile(r"(?:whisper-)?((?:tiny|base|small|medium)(?:\.en)?|large[\w-]*)")
_HUB_ID = re.compile(r"\w[\w.-]*/[\w.-]+")
_METADATA_FILES = ["*config.json", "tokenizer.json", "vocab.json", "merges.txt", "normalizer.json"]
_METADATA_FILES += ["added_tokens.json", "special_tokens_map.json"]
_WEIGHT_FILES = ["model.safetensors", "model-*.safetensors", "model.safetensors.index.json"]
_MAX_TIMEOUT_SEC = 24 * 3600
_REQUIRED_FILES = ["config.json", "generation_config.json", "tokenizer.json"]


def resolve_hub_id(model: str) -> str | None:
    """The hub id that `model` refers to, or None if it names a path."""
    if Path(model).expanduser().exists():
        return None
    if match := _SHORT_NAME.fullmatch(model):
        return f"openai/whisper-{match[1]}"
    return model if _HUB_ID.fullmatch(model) else None


def fetch_model(model: str, *, weights: bool) -> Path:
    """The local directory of `model`, downloaded if needed; the weights only if `weights`."""
    repo = resolve_hub_id(model)
    directory = _download_model(repo, weights) if repo else Path(model).expanduser().absolute()
    if not directory.exists():
        raise UserError(
            f"There is no model at {model}. Pass a hub id (openai/whisper-small), a short name "
            "(whisper-small), a model directory, a run directory or a checkpoint."
        )
    if missing := _list_missing_files(directory, weights):
        raise UserError(
            f"{model} is an incomplete Whisper model: it lacks {', '.join(missing)}. "
            "Save the model and its processor to one directory with `save_pretrained`."
        )
    config = json.loads((directory / "config.json").read_bytes())
    if (kind := config.get("model_type")) != "whisper":
        raise UserError(f"{model} is a {kind} model. Pass a Whisper model, such as whisper-small.")
    return directory


def read_model_file(directory: Path, name: str) -> bytes:
    """Builds a missing tokenizer.json from vocab.json and merges.txt, which older models have."""
    if name == "tokenizer.json" and not (directory / name).exists():
        from transformers import WhisperTokenizer

        return WhisperTokenizer.from_pretrained(directory).backend_tokenizer.to_str().encode()
    return (directory / name).read_bytes()


def _list_missing_files(directory: Path, weights: bool) -> list[str]:
    missing = [name for name in _REQUIRED_FILES if not (directory / name).exists()]
    if all((directory / name).exists() for name in ("vocab.json", "merges.txt")):
        missing = [name for name in missing if name != "tokenizer.json"]
    weight_files = [*directory.glob("model*.safetensors"), *directory.glob("pytorch_model*.bin")]
    if weights and not weight_files:
        missing.append("model.safetensors")
    return missing


def _download_model(repo: str, weights: bool) -> Path:
    patterns = _METADATA_FILES + (_WEIGHT_FILES if weights else [])
    # A cached model needs no request, and can't change during a run.
    with suppress(LocalEntryNotFoundError):
        directory = Path(snapshot_download(repo, allow_patterns=patterns, local_files_only=True))
        if not _list_missing_files(directory, weights):
            return directory
    limit_hub_timeouts()
    try:
        directory = Path(snapshot_download(repo, allow_patterns=patterns))
        if _list_missing_files(directory, weights) == ["model.safetensors"]:
            snapshot_download(repo, allow_patterns=["pytorch_model*"])
    except Exception as error:  # the hub's client and its transport share no base class
        raise UserError(
            f"{repo} is not a local directory, and its download from the Hugging Face hub failed "
            f"({str(error).splitlines()[0]}). Check the name and the connection."
        ) from error
    return directory


def limit_hub_timeouts() -> None:
    """httpcore2 passes a timeout to epoll, which raises OverflowError above 2**31 ms.

    Users set such values in HF_HUB_ETAG_TIMEOUT and HF_HUB_DOWNLOAD_TIMEOUT to mean no timeout.
    """
    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, _MAX_TIMEOUT_SEC)
    constants.HF_HUB_DOWNLOAD_TIMEOUT = min(constants.HF_HUB_DOWNLOAD_TIMEOUT, _MAX_TIMEOUT_SEC)
