"""Connecting to Ray lazily, and failing early if the cluster can't run the job."""

import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property

import pyarrow as pa

from ray_asr.cluster import placement
from ray_asr.cluster.credentials import publish_credentials
from ray_asr.cluster.durations import MIN_DISTRIBUTED_CLIPS, read_durations_on_ray
from ray_asr.cluster.runtime import Connection, connect, get_cluster_address
from ray_asr.common.console import log_info
from ray_asr.common.storage import StoragePath
from ray_asr.config.data import DataSettings
from ray_asr.config.train import ClusterSettings
from ray_asr.data.manifest import Manifest, build_manifest
from ray_asr.text.vocabulary import Vocabulary
from ray_asr.training.setup.hardware import Hardware


class Launcher:
    """A connection to Ray that opens on first use, and closes with `stack`."""

    def __init__(
        self, stack: ExitStack, settings: ClusterSettings, run_count: int = 1, verbose: bool = False
    ) -> None:
        self._stack, self._address = stack, settings.address
        self._run_count, self._verbose = run_count, verbose
        # An unsatisfiable request should fail before the corpus is read or the model downloaded.
        if get_cluster_address(settings.address) or settings.accelerator not in (None, "cpu"):
            self.resolve_placement(settings)

    @cached_property
    def _connection(self) -> Connection:
        return self._stack.enter_context(connect(self._address, self._verbose))

    def resolve_placement(self, settings: ClusterSettings) -> placement.Placement:
        one_machine = self._connection.embedded  # connects, so it must precede the node query
        return placement.wait_for_placement(settings, self._run_count, one_machine)

    def read_corpus(self, settings: DataSettings, vocabulary: Vocabulary) -> Manifest:
        splits = ("train", "dev")
        return build_manifest(
            settings, vocabulary, splits=splits, duration_reader=self._read_durations
        )

    def get_hardware(self) -> Hardware:
        if not get_cluster_address(self._address):
            return Hardware()
        from ray_asr.cluster.hardware import ClusterHardware

        return ClusterHardware()

    def check_shared_storage(self, new_file: StoragePath, clips: pa.Table) -> None:
        """Raise unless every node can access `new_file` and the first and last of `clips`."""
        if not self._connection.embedded:
            paths = clips["recording_id"].take([0, len(clips) - 1]).to_pylist()
            placement.check_visible_on_nodes([new_file, *map(StoragePath.parse, paths)])

    def _read_durations(self, clips: pa.Table) -> pa.Table:
        if len(clips) >= MIN_DISTRIBUTED_CLIPS:
            _ = self._connection
            publish_credentials()
        return read_durations_on_ray(clips)


@contextmanager
def handle_stop_signals() -> Iterator[threading.Event]:
    """Yield an event that SIGINT and SIGTERM set. A second SIGINT exits immediately."""
    stop = threading.Event()

    def handle_signal(signum: int, frame: object) -> None:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        stop.set()
        message = "Saving a checkpoint, then stopping."
        message += " Press Ctrl-C again to exit without saving." * (signum == signal.SIGINT)
        # Log from another thread: the signal may have interrupted this one while it was printing.
        threading.Thread(target=log_info, args=(message,)).start()

    is_main = threading.current_thread() is threading.main_thread()
    signums = [signal.SIGINT, signal.SIGTERM] if is_main else []
    previous_handlers = {signum: signal.signal(signum, handle_signal) for signum in signums}
    try:
        yield stop
    finally:
        for signum, handler in previous_handlers.items():
            signal.signal(signum, handler)
