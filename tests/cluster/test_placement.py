import pytest

from ray_asr.cluster.placement import Node, resolve_placement
from ray_asr.common.errors import UserError
from ray_asr.config.train import ClusterSettings

HEAD = Node({"CPU": 4})
P40 = Node({"CPU": 8, "GPU": 1, "accelerator_type:P40": 1})
T4 = Node({"CPU": 8, "GPU": 1, "accelerator_type:T4": 1})


@pytest.mark.parametrize(
    ("nodes", "settings", "trainer_gpu", "validator_gpu"),
    [
        ([HEAD], {}, None, None),
        ([HEAD, P40], {}, 0.75, 0.25),
        ([HEAD, P40, T4], {}, 1, 1),
        ([HEAD, P40, T4], {"trainers": 2}, 0.75, 0.25),
        ([HEAD, P40], {"validator": "cpu"}, 1, None),
        ([HEAD, P40, T4], {"validator": "shared"}, 0.75, 0.25),
        ([HEAD, P40], {"accelerator": "cpu"}, None, None),
    ],
)
def test_the_validator_gets_a_spare_gpu_else_a_gpu_fraction_else_cpus(
    nodes, settings, trainer_gpu, validator_gpu
):
    placement = resolve_placement(ClusterSettings(**settings), nodes)
    assert placement.trainer.get("GPU") == trainer_gpu
    assert placement.validator.get("GPU") == validator_gpu


def test_an_accelerator_pins_only_the_trainer():
    placement = resolve_placement(ClusterSettings(accelerator="p40"), [HEAD, P40, T4])
    assert "accelerator_type:P40" in placement.trainer
    assert "accelerator_type:P40" not in placement.validator


@pytest.mark.parametrize(("cpus", "trainers"), [(1, 1), (2, 1), (2, 2), (2, 4), (16, 3)])
def test_cpus_remain_for_the_validator_and_a_data_worker(cpus, trainers):
    placement = resolve_placement(ClusterSettings(trainers=trainers), [Node({"CPU": cpus})])
    assert cpus - trainers * placement.trainer["CPU"] >= 2 * placement.validator["CPU"]


@pytest.mark.parametrize(
    "settings",
    [
        {"accelerator": "P40"},
        {"trainers": 2},
        {"validator": "gpu"},
        {"accelerator": "cpu", "trainers": 99},
    ],
)
def test_an_unsatisfiable_request_is_rejected_with_the_available_nodes(settings):
    with pytest.raises(
        UserError, match="1 node with 4 CPUs and no GPU; 1 node with 8 CPUs and 1 T4"
    ):
        resolve_placement(ClusterSettings(**settings), [HEAD, T4])
