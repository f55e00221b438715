"""The one training loop of our networks: a schedule, validation, the best weights, and resuming."""

import logging
from collections.abc import Callable
from contextlib import nullcontext
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from tqdm import trange

from coverfuse.errors import InputError
from coverfuse.models.devices import has_bfloat16
from coverfuse.models.layers import Matrix

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Schedule:
    """How long to train, and where to keep the state that lets a killed run go on."""

    steps: int
    checkpoint: Path | None = None
    signature: str = ""  # of the data and settings: a checkpoint of another job is refused
    checks: int = 20  # how many times to validate and save
    patience: int | None = None  # stop after this many checks with no gain
    seed: int = 0


def fit(
    model: nn.Module,
    loss: Callable[[np.random.Generator], Tensor],
    validate: Callable[[], float],
    schedule: Schedule,
    *,
    rate: float,
    decay: float = 0.05,
) -> list[float]:
    """Train ``model`` in place and leave it with its best weights, which may be those it came with.

    ``loss`` draws a batch with the generator it is given and returns its loss. ``validate`` returns a
    figure where more is better. Returns those figures, starting with the one before training.
    """
    optimisers = _optimisers(model, decay)
    state = _resume(model, optimisers, schedule) or {"step": 0, "history": [], "best": None}
    every = max(1, schedule.steps // schedule.checks)

    def check(step: int) -> None:
        model.eval()
        with torch.no_grad():
            figure = float(validate())
        log.info("step %d of %d: validation %.4f", step, schedule.steps, figure)
        if figure >= max(state["history"], default=-np.inf):
            state["best"] = deepcopy(_changing_weights(model))
        state.update(step=step, history=[*state["history"], figure])
        _save(model, optimisers, schedule, state)

    if not state["history"]:
        check(0)
    for step in trange(state["step"], schedule.steps, desc="training", disable=None, leave=False):
        if schedule.patience and len(state["history"]) - np.argmax(state["history"]) > schedule.patience:
            break
        # Seeding each step makes a resumed run equal to an unbroken one.
        generator = np.random.default_rng([schedule.seed, step])
        torch.manual_seed(int(generator.integers(2**62)))
        model.train()
        model.zero_grad()
        loss(generator).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 5.0)
        progress = (step + 0.5) / schedule.steps
        for optimiser in optimisers:
            optimiser.param_groups[0]["lr"] = rate * min(progress / 0.02, 1.0, (1 - progress) / 0.7)
            optimiser.step()
        if (step + 1) % every == 0 or step + 1 == schedule.steps:
            check(step + 1)
    model.load_state_dict(state["best"], strict=False)
    model.eval()
    return list(state["history"])


def _optimisers(model: nn.Module, decay: float) -> list[torch.optim.Optimizer]:
    """Muon for our own convolutions, which it trains in fewer steps, and AdamW for the rest."""
    matrices = {id(layer.weight): layer.weight for layer in model.modules() if isinstance(layer, Matrix)}
    others = [weight for weight in model.parameters() if weight.requires_grad and id(weight) not in matrices]
    optimisers: list[torch.optim.Optimizer] = [torch.optim.AdamW(others, weight_decay=decay / 5)]
    if matrices:
        optimisers.append(_Muon(list(matrices.values()), weight_decay=decay, adjust_lr_fn="match_rms_adamw"))
    return optimisers


class _Muon(torch.optim.Muon):
    """torch's orthogonalises in bfloat16. A CPU that has to emulate that takes far longer than in float32."""

    def step(self, closure: Any = None) -> Any:
        with nullcontext() if has_bfloat16(self.param_groups[0]["params"][0].device) else _NoBfloat16():
            return super().step(closure)


class _NoBfloat16(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return args[0].clone() if func is Tensor.bfloat16 else func(*args, **kwargs or {})


def _changing_weights(model: nn.Module) -> dict[str, Tensor]:
    frozen = {name for name, weight in model.named_parameters() if not weight.requires_grad}
    return {name: weight for name, weight in model.state_dict().items() if name not in frozen}


def _save(model: nn.Module, optimisers: list[torch.optim.Optimizer], schedule: Schedule, state: dict[str, Any]) -> None:
    if schedule.checkpoint is None:
        return
    saved = {
        "signature": f"{schedule.signature}/{schedule.steps}",
        "state": state,
        "weights": _changing_weights(model),
        "optimisers": [optimiser.state_dict() for optimiser in optimisers],
    }
    schedule.checkpoint.parent.mkdir(parents=True, exist_ok=True)
    partial = schedule.checkpoint.with_suffix(".partial")
    torch.save(saved, partial)
    partial.replace(schedule.checkpoint)


def _resume(model: nn.Module, optimisers: list[torch.optim.Optimizer], schedule: Schedule) -> dict[str, Any] | None:
    if schedule.checkpoint is None or not schedule.checkpoint.exists():
        return None
    saved = torch.load(schedule.checkpoint, map_location="cpu", weights_only=True)
    if saved["signature"] != f"{schedule.signature}/{schedule.steps}":
        raise InputError(f"{schedule.checkpoint} is from other data or settings: delete it to start afresh")
    model.load_state_dict(saved["weights"], strict=False)
    for optimiser, optimiser_state in zip(optimisers, saved["optimisers"], strict=True):
        optimiser.load_state_dict(optimiser_state)
    log.info("resuming from step %d", saved["state"]["step"])
    return dict(saved["state"])
