"""The drop reasons of unusable audio."""

MISSING = "missing audio"
EMPTY = "empty audio"
UNREADABLE = "unreadable audio"
TRUNCATED = "cut-off audio"
SILENT = "silent audio"
NON_FINITE = "NaN or infinite audio"

# Errors in the corpus, as opposed to filters. They count towards `--max-bad-share`.
AUDIO_ERRORS = (MISSING, EMPTY, UNREADABLE, TRUNCATED, SILENT, NON_FINITE)


class AudioError(Exception):
    """A clip's audio is unusable. The message is its drop reason."""
