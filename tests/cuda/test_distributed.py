"""The gradient all-reduce and sharded Turbo-Muon on CUDA, with one GPU."""

import pytest
import torch
from torch import distributed

from ray_asr.training import collectives
from tests.support import distributed_cases as cases


@pytest.fixture(scope="module")
def arguments(device, make_random_whisper):
    """The head dimension is 64, as in every Whisper, so CUDA selects the same attention kernels."""
    return *cases.make_inputs(make_random_whisper(d_model=128)), device


@pytest.mark.skipif(not distributed.is_nccl_available(), reason="this torch build has no NCCL")
def test_one_nccl_rank_matches_no_process_group(arguments, tmp_path, monkeypatch):
    for name in ["GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"]:
        monkeypatch.setenv(name, cases.LOOPBACK_INTERFACE)
    distributed.init_process_group("nccl", f"file://{tmp_path}/rendezvous", world_size=1, rank=0)
    try:
        results = cases.run_cases(*arguments)
    finally:
        distributed.destroy_process_group()
        collectives._get_cpu_group.cache_clear()
        torch.cuda.synchronize()
    cases.assert_ranks_match([results], cases.run_cases(*arguments))


def test_uneven_gloo_ranks_match_one_process(arguments, tmp_path):
    """Unlike NCCL, Gloo lets several ranks share a GPU."""
    ranks = cases.run_cases_on_gloo(tmp_path, *arguments)
    cases.assert_ranks_match(ranks, cases.run_cases(*arguments))
