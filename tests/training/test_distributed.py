"""Three Gloo processes on loopback, without Ray."""

import pytest
import torch

from tests.support import distributed_cases as cases


@pytest.mark.slow
def test_uneven_ranks_match_one_process(random_whisper, tmp_path):
    arguments = *cases.make_inputs(random_whisper), torch.device("cpu")
    ranks = cases.run_cases_on_gloo(tmp_path, *arguments)
    cases.assert_ranks_match(ranks, cases.run_cases(*arguments))
    assert all(rank["fp32"]["matrix_count"] for rank in ranks)
    assert {rank["precision"] for rank in ranks} == {"fp16"}
