import pytest
import torch
from torch import nn

from worldclone.training.engine.loop import SNAPSHOT_STEPS, Diverged, Schedule, fit, mixed_precision


def regression(optimiser, steps=200):
    """The final error of a linear fit whose inputs are badly conditioned along skew axes."""
    torch.manual_seed(0)
    mixing = torch.logspace(0, -2, 12)[:, None] * torch.linalg.qr(torch.randn(12, 12)).Q
    inputs, truth, model = torch.randn(100, 12) @ mixing, torch.randn(12, 4), nn.Linear(12, 4)

    def loss_at(step):
        return (model(inputs) - inputs @ truth).square().mean()

    fit(
        "fit",
        model,
        loss_at,
        Schedule(steps=steps, learning_rate=0.1, warmup=5, optimiser=optimiser),
    )
    return loss_at(0).item()


def test_both_optimisers_converge_and_soap_undoes_bad_conditioning():
    adam, soap = regression("adam"), regression("soap")
    assert adam < 1e-2
    assert soap < adam / 2


def test_on_vectors_soap_is_adamw():
    results = []
    for optimiser in ("adam", "soap"):
        model = nn.ParameterList([torch.arange(4.0)])
        schedule = Schedule(steps=20, learning_rate=0.1, weight_decay=0.1, optimiser=optimiser)
        fit("fit", model, lambda step, model=model: (model[0] - step).square().sum(), schedule)
        results.append(model[0].detach())
    torch.testing.assert_close(*results)


def test_the_rate_warms_up_and_then_decays():
    schedule = Schedule(steps=100, learning_rate=1, warmup=9, final_ratio=0.2)
    factors = [schedule.factor(step) for step in (0, 4, 50, 100)]
    assert factors == pytest.approx([0.1, 0.5, 0.6, 0.2])


@pytest.mark.parametrize("poison", [lambda w: w * torch.inf, lambda w: (w - w.detach()).sqrt()])
def test_a_loss_or_gradient_that_is_not_finite_restores_the_last_snapshot(poison):
    model, seen = nn.Linear(1, 1, bias=False), []

    def loss_at(step):
        seen.append(model.weight.item())
        return (poison(model.weight) if step == SNAPSHOT_STEPS + 5 else model.weight).sum()

    with pytest.raises(Diverged, match=f"'fit' is not finite at step {SNAPSHOT_STEPS + 5}"):
        fit("fit", model, loss_at, Schedule(steps=100, learning_rate=0.1))
    assert model.weight.item() == seen[SNAPSHOT_STEPS]


@pytest.mark.parametrize(
    ("allowed", "native", "expected"),
    [(True, True, torch.bfloat16), (True, False, torch.float32), (False, True, torch.float32)],
)
def test_bfloat16_needs_both_leave_and_hardware(monkeypatch, allowed, native, expected):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": native})
    with mixed_precision(Schedule(steps=1, learning_rate=1, bfloat16=allowed), torch.device("cpu")):
        assert (torch.eye(2) @ torch.eye(2)).dtype == expected
