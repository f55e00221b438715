"""The training loop that our networks share: a schedule, validation, the best weights, and resuming.

Training runs on the calling thread while no worker is at work, so it does not take ``devices.exclusive``.
"""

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

_WARM_UP = 0.02  # the share of the steps over which the learning rate rises from 0
_COOL_DOWN = 0.7  # and the share, at the end, over which it falls to 0
_LARGEST_GRADIENT = 5.0  # norm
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

    ``loss`` draws a batch with the generator that it is given, and returns its loss. ``validate`` returns a score that
    is higher for a better model. ``rate`` is the peak learning rate, and ``decay`` the weight decay.

    Returns the validation scores, starting with the one before training.
    """
    optimisers = _optimisers(model, decay)
    state = _resume(model, optimisers, schedule) or {"step": 0, "history": [], "best": None}
    steps_between_checks = max(1, schedule.steps // schedule.checks)

    def check(step: int) -> None:
        model.eval()
        with torch.no_grad():
            score = float(validate())
        log.info("step %d of %d: validation %.4f", step, schedule.steps, score)
        if score >= max(state["history"], default=-np.inf):
            state["best"] = deepcopy(_trainable_state(model))
        state.update(step=step, history=[*state["history"], score])
        _save(model, optimisers, schedule, state)

    if not state["history"]:
        check(0)
    for step in trange(state["step"], schedule.steps, desc="training", disable=None, leave=False):
        if schedule.patience and checks_since_best(state["history"]) >= schedule.patience:
            break
        # Seeding each step makes a resumed run equal to an unbroken one.
        generator = np.random.default_rng([schedule.seed, step])
        torch.manual_seed(int(generator.integers(2**62)))
        model.train()
        model.zero_grad()
        loss(generator).backward()
        nn.utils.clip_grad_norm_(model.parameters(), _LARGEST_GRADIENT)
        progress = (step + 0.5) / schedule.steps
        for optimiser in optimisers:
            optimiser.param_groups[0]["lr"] = rate * min(progress / _WARM_UP, 1.0, (1 - progress) / _COOL_DOWN)
            optimiser.step()
        if (step + 1) % steps_between_checks == 0 or step + 1 == schedule.steps:
            check(step + 1)
    model.load_state_dict(state["best"], strict=False)
    model.eval()
    return list(state["history"])


def checks_since_best(scores: list[float]) -> int:
    """Return how many validation scores have come after the best one."""
    return len(scores) - 1 - int(np.argmax(scores))


def _optimisers(model: nn.Module, decay: float) -> list[torch.optim.Optimizer]:
    """Return Muon for the ``Matrix`` layers, which it trains in fewer steps, and AdamW for the rest."""
    matrices = {id(layer.weight): layer.weight for layer in model.modules() if isinstance(layer, Matrix)}
    others = [weight for weight in model.parameters() if weight.requires_grad and id(weight) not in matrices]
    optimisers: list[torch.optim.Optimizer] = [torch.optim.AdamW(others, weight_decay=decay / 5)]
    if matrices:
        optimisers.append(_Muon(list(matrices.values()), weight_decay=decay, adjust_lr_fn="match_rms_adamw"))
    return optimisers


class _Muon(torch.optim.Muon):
    """Muon that orthogonalises in float32 on a device that would have to emulate bfloat16, which is far slower."""

    def step(self, closure: Any = None) -> Any:
        device = self.param_groups[0]["params"][0].device
        with nullcontext() if has_bfloat16(device) else _NoBfloat16():
            return super().step(closure)


class _NoBfloat16(TorchFunctionMode):
    """Turns a conversion to bfloat16 into a plain copy. Some releases of Muon use ``bfloat16``, and some ``to``."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func is Tensor.bfloat16 or (func is Tensor.to and kwargs.get("dtype") is torch.bfloat16):
            return args[0].clone()
        return func(*args, **kwargs)


def _trainable_state(model: nn.Module) -> dict[str, Tensor]:
    """Return the model's state without its frozen weights."""
    frozen = {name for name, weight in model.named_parameters() if not weight.requires_grad}
    return {name: weight for name, weight in model.state_dict().items() if name not in frozen}


def _save(model: nn.Module, optimisers: list[torch.optim.Optimizer], schedule: Schedule, state: dict[str, Any]) -> None:
    if schedule.checkpoint is None:
        return
    saved = {
        "signature": f"{schedule.signature}/{schedule.steps}",
        "state": state,
        "weights": _trainable_state(model),
        "optimisers": [optimiser.state_dict() for optimiser in optimisers],
    }
    schedule.checkpoint.parent.mkdir(parents=True, exist_ok=True)
    partial = schedule.checkpoint.with_suffix(".partial")
    torch.save(saved, partial)
    partial.replace(schedule.checkpoint)


def _resume(model: nn.Module, optimisers: list[torch.optim.Optimizer], schedule: Schedule) -> dict[str, Any] | None:
    """Restore the model and its optimisers from the checkpoint, if there is one, and return the loop's state."""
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
