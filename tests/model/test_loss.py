from dataclasses import replace

import pytest
import torch

from ray_asr.model.loss import TrainingLoss, sum_cross_entropy
from ray_asr.text.labels import Label
from ray_asr.text.style import NO_STYLE, Style

VOCAB_SIZE = 51865


@pytest.fixture(scope="module")
def loss(vocabulary):
    return TrainingLoss(vocabulary, VOCAB_SIZE, torch.device("cpu"))


def make_logits(*rows):
    """Each row lists its tokens from the most probable on. All others are improbable."""
    logits = torch.zeros(len(rows), VOCAB_SIZE)
    for row, tokens in zip(logits, rows, strict=True):
        row[tokens] = 60 - 20.0 * torch.arange(len(tokens))
    return logits


@pytest.mark.parametrize(
    ("missing", "predicted", "target", "is_penalized"),
    [
        (Style.CASE, [" The"], " the", False),
        (Style.PUNCTUATION, [" The"], " the", True),
        (NO_STYLE, [" The"], " the", True),
        (Style.CASE, [" This", " this"], " the", True),
        (Style.PUNCTUATION, [",", " the"], " the", False),
        (Style.PUNCTUATION, [",", " this"], " the", True),
        (Style.CASE, [",", " the"], " the", True),
        (Style.PUNCTUATION, ["?"], "<end>", False),
        (NO_STYLE, ["?"], "<end>", True),
    ],
)
def test_only_the_missing_style_is_free(loss, vocabulary, missing, predicted, target, is_penalized):
    find_token = [*vocabulary.token_texts, "<end>"].index
    logits, targets = make_logits(list(map(find_token, predicted))), [find_token(target)]
    value = loss.sum_terms(logits, torch.tensor(targets), [Label([0], targets, missing)])
    assert value > 15 if is_penalized else value < 0.01


def test_distillation_pulls_toward_the_teacher_without_changing_the_reported_loss(loss, vocabulary):
    english, persian = vocabulary.languages["en"], vocabulary.languages["fa"]
    plain = Label([0], [7])
    teacher_logits = loss.compute_class_logits(make_logits([english]) / 10).numpy()
    labels = [replace(plain, teacher_logits=teacher_logits), plain]

    def compute_gradient(detected):
        logits, targets = (make_logits([detected], [5]) / 10).requires_grad_(), torch.tensor([7, 7])
        value = loss.sum_terms(logits, targets, labels)
        assert value == sum_cross_entropy(logits[1:], targets[1:])
        return torch.autograd.grad(value, logits)[0][0]

    assert compute_gradient(english).abs().max() < 1e-4
    gradient = compute_gradient(persian)
    assert (gradient.argmin(), gradient.argmax()) == (english, persian)
