"""Messages for the user. They go to standard error, so that standard output holds results."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console

from ray_asr.common.credentials import redact_credentials

# No markup: transcripts and paths may contain square brackets.
console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


def log_info(message: str) -> None:
    console.print(redact_credentials(message))


def log_warning(message: str) -> None:
    console.print(f"Warning: {redact_credentials(message)}", style="yellow")


@contextmanager
def show_progress(
    title: str, total: float, interval_sec: float = 10
) -> Iterator[Callable[[float], None]]:
    """Show a progress bar on a terminal, or else log a line every `interval_sec` or more.

    Yields a function that advances the count.
    """
    from rich.progress import Progress

    with Progress(console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task(title, total=total)
        start_time, completed, next_line_sec = bar.get_time(), 0.0, interval_sec

        def advance_count(count: float) -> None:
            nonlocal completed, next_line_sec
            completed += count
            if not bar.disable:
                bar.advance(task, count)
            elif (elapsed_sec := bar.get_time() - start_time) >= next_line_sec:
                log_info(
                    f"{title}: {completed:,.0f} of {total:,.0f} in {format_duration(elapsed_sec)}"
                )
                # The interval grows, so that a job of hours logs only dozens of lines.
                next_line_sec = elapsed_sec + max(interval_sec, elapsed_sec / 10)

        yield advance_count


def format_size(size_bytes: float) -> str:
    return f"{size_bytes / 1e9:.1f} GB" if size_bytes >= 1e9 else f"{size_bytes / 1e6:.0f} MB"


def format_duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"
