"""The errors that users see as one message, without a traceback."""

import difflib
import re
from collections.abc import Iterable

from ray_asr.common.credentials import redact_credentials

_MIN_SIMILARITY = 0.74
# Other trainers' terms.
_SYNONYMS = {"learning rate": "lr", "batch size": "batch seconds", "train epochs": "epochs"}


class RayAsrError(Exception):
    """A failure whose message names its cause and its fix."""

    exit_status = 1
    heading = "Error"

    def __init__(self, *args: object) -> None:
        super().__init__(*(redact_credentials(a) if isinstance(a, str) else a for a in args))


class StoppedError(RayAsrError):
    """The command received a stop signal and saved its state."""

    heading = "Stopped"


class UserError(RayAsrError):
    """The user's input or settings are invalid."""

    exit_status = 2


def _split_words(name: str) -> list[str]:
    text = re.sub(r"[-_]+", " ", name).strip()
    return next((own for other, own in _SYNONYMS.items() if other in text), text).split()


def suggest_match(word: str, known: Iterable[str]) -> str:
    """A suggestion of `known` names, with a leading space; empty if none is plausible.

    A name is plausible if it is spelled alike, or begins or ends with the words of `word`.
    """
    names, words = list(known), _split_words(word)
    stems = {name.lstrip("-"): name for name in names}
    close = difflib.get_close_matches(word.lstrip("-"), stems, n=1, cutoff=_MIN_SIMILARITY)
    matches = [stems[stem] for stem in close] or [
        name
        for name in names
        if words in ((parts := _split_words(name))[: len(words)], parts[-len(words) :])
    ]
    return f" Did you mean {' or '.join(matches[:3])}?" if matches else ""
