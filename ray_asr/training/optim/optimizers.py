"""Assigns each parameter to an optimizer, and exposes the optimizer state as named tensors."""

from collections import defaultdict
from typing import Any

import torch

from ray_asr.model.devices import Precision
from ray_asr.model.tensors import Tensors
from ray_asr.training.copy_stream import wait_for_copy_stream
from ray_asr.training.optim.turbo_muon import TurboMuon


class Optimizers:
    def __init__(
        self,
        model: Any,
        kind: str,
        weight_decay: float,
        precision: Precision,
        encoder_lr_scale: float = 1.0,
    ) -> None:
        self.parameters = {name: p for name, p in model.named_parameters() if p.requires_grad}
        self.device: torch.device = model.device
        members, groups = defaultdict(list), defaultdict(list)
        for name, parameter in self.parameters.items():
            is_matrix = parameter.ndim > 1
            optimizer = kind if is_matrix and ".layers." in name else "adamw"
            lr_scale = encoder_lr_scale if ".encoder." in name else 1.0
            members[optimizer, weight_decay * is_matrix, lr_scale].append(parameter)
        for (optimizer, decay, lr_scale), parameters in members.items():
            group = {"params": parameters, "weight_decay": decay, "lr_scale": lr_scale}
            groups[optimizer].append(group)
        self._optimizers: dict[str, torch.optim.Optimizer] = {}
        if adamw_groups := groups["adamw"]:
            self._optimizers["adamw"] = torch.optim.AdamW(adamw_groups, fused=True)
        if muon_groups := groups["turbo_muon"]:
            dtype = torch.bfloat16 if precision == "bf16" else torch.float32
            self._optimizers["turbo_muon"] = TurboMuon(muon_groups, 0.0, dtype=dtype)

    def step(self, lr_muon: float, lr_adamw: float) -> None:
        wait_for_copy_stream(self.device)
        for kind, optimizer in self._optimizers.items():
            for group in optimizer.param_groups:
                group["lr"] = group["lr_scale"] * (lr_adamw if kind == "adamw" else lr_muon)
            optimizer.step()

    def get_state(self) -> Tensors:
        """The live tensors, keyed by `optimizer/parameter/moment`."""
        return {
            f"{kind}/{name}/{moment}": tensor
            for kind, optimizer in self._optimizers.items()
            for name, parameter in self.parameters.items()
            for moment, tensor in optimizer.state.get(parameter, {}).items()
        }

    def load_state(self, state: Tensors) -> None:
        wait_for_copy_stream(self.device)
        for optimizer in self._optimizers.values():
            optimizer.state.clear()
        for key, tensor in state.items():
            kind, name, moment = key.split("/")
            parameter = self.parameters[name]
            self._optimizers[kind].state[parameter][moment] = tensor.to(parameter.device, copy=True)
