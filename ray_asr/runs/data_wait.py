"""Detecting a trainer that is bottlenecked by data loading."""

_WINDOW_SEC = 60
_MAX_WAIT_FRACTION = 0.2


class DataWaitMonitor:
    """Warns once, when data wait exceeds `_MAX_WAIT_FRACTION` of a window of `_WINDOW_SEC`."""

    def __init__(self, seconds: dict[str, float]) -> None:
        self._previous, self._has_warned = dict(seconds), False

    def check_data_wait(self, seconds: dict[str, float]) -> str | None:
        """The warning, if one is due. `seconds` is the cumulative time by phase."""
        elapsed_sec = sum(seconds.values()) - sum(self._previous.values())
        if elapsed_sec < _WINDOW_SEC or self._has_warned:
            return None
        fraction = (seconds.get("data_wait", 0) - self._previous.get("data_wait", 0)) / elapsed_sec
        self._previous, self._has_warned = dict(seconds), fraction > _MAX_WAIT_FRACTION
        if not self._has_warned:
            return None
        return (
            f"The trainer waits for data {fraction:.0%} of the time. Put the audio on a local "
            "disk, raise --num-workers if you set it, or give the trainer's node more CPUs."
        )
