"""A snapshot's asynchronous copy is ordered correctly with its writers and its readers."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from ray_asr.runs.model_source import load_whisper
from ray_asr.training.copy_stream import get_copy_stream
from ray_asr.training.optim.optimizers import Optimizers
from ray_asr.training.snapshots import Snapshot
from tests.support.local_runs import are_tensors_equal

DELAY_CYCLES = 2 * 10**9  # about a second


def delay_stream(stream):
    with torch.cuda.stream(stream):
        torch.cuda._sleep(DELAY_CYCLES)


def clone_state(optimizers):
    """The clones stay on the device, so the host does not wait."""
    tensors = optimizers.parameters | optimizers.get_state()
    return {name: tensor.detach().clone() for name, tensor in tensors.items()}


def assert_snapshot_equal(snapshot, expected):
    """Reads in another thread, as a checkpoint does, and before anything else synchronizes."""

    def read_snapshot():
        parts = snapshot.read_parts().values()
        return {name: tensor.clone() for part in parts for name, tensor in part.items()}

    with ThreadPoolExecutor(1) as executor:
        actual = executor.submit(read_snapshot).result()
    assert are_tensors_equal(actual, {name: tensor.cpu() for name, tensor in expected.items()})


@pytest.fixture
def optimizers(device, random_whisper):
    model = load_whisper(random_whisper).model.to(device)
    optimizers = Optimizers(model, "turbo_muon", 0.01, "fp32")
    for parameter in optimizers.parameters.values():
        parameter.grad = torch.randn_like(parameter)
    # Load the kernels and fill the pinned allocator's cache: both can synchronize the device.
    optimizers.step(0.1, 0.1)
    for snapshot in [Snapshot.capture(0, optimizers) for _ in range(2)]:
        snapshot.read_parts()
    del snapshot
    optimizers.step(0.1, 0.1)
    clone_state(optimizers)
    torch.cuda.synchronize()
    return optimizers


@pytest.mark.parametrize("reuses_buffers", [False, True])
def test_optimizer_and_reader_wait_for_a_slow_copy(optimizers, reuses_buffers):
    reuse = Snapshot.capture(0, optimizers) if reuses_buffers else None
    optimizers.step(0.1, 0.1)
    expected = clone_state(optimizers)
    delay_stream(get_copy_stream(optimizers.device))
    snapshot = Snapshot.capture(1, optimizers, reuse)
    optimizers.step(0.1, 0.1)
    assert not snapshot.copy_event.query()
    assert_snapshot_equal(snapshot, expected)
    assert not are_tensors_equal(clone_state(optimizers), expected)


def test_copy_waits_for_a_slow_optimizer_step(optimizers):
    delay_stream(torch.cuda.current_stream())
    optimizers.step(0.1, 0.1)
    snapshot = Snapshot.capture(1, optimizers)
    assert_snapshot_equal(snapshot, clone_state(optimizers))


def test_training_stream_does_not_wait_for_the_pinned_copy(optimizers):
    delay_stream(get_copy_stream(optimizers.device))
    snapshot = Snapshot.capture(0, optimizers)
    torch.cuda.current_stream().synchronize()
    assert not snapshot.copy_event.query()
    parts = snapshot.read_parts().values()
    assert all(tensor.is_pinned() for part in parts for tensor in part.values())


def test_restore_waits_for_another_snapshots_copy(optimizers):
    first_state, first = clone_state(optimizers), Snapshot.capture(0, optimizers)
    optimizers.step(0.1, 0.1)
    second_state = clone_state(optimizers)
    delay_stream(get_copy_stream(optimizers.device))
    second = Snapshot.capture(1, optimizers)
    first.restore(optimizers)
    assert_snapshot_equal(second, second_state)
    assert are_tensors_equal(clone_state(optimizers), first_state)
