"""Saves what PyTorch's Muon makes of fixed gradients, for choices_test.cpp. Usage: pytorch_muon.py FILE"""

import copy
import sys

import torch

OPTIONS = [
    {},
    {"lr": 0.02, "nesterov": False, "adjust_lr_fn": "match_rms_adamw", "momentum": 0.8},
    {"lr": 0.1, "adjust_lr_fn": "spectral_unclamped", "ns_steps": 3, "ns_coefficients": (2.0, -1.5, 0.5)},
]

torch.manual_seed(0)
cases = []
for options in OPTIONS:
    for shape in ((5, 9), (12, 4)):
        weight = torch.randn(shape, requires_grad=True)
        case = {"first": weight.detach().clone(), "gradients": torch.randn(4, *shape), "weights": [], "states": []}
        optimizer = torch.optim.Muon([weight], **options)
        for gradient in case["gradients"]:
            weight.grad = gradient.clone()
            optimizer.step()
            case["weights"].append(weight.detach().clone())
            case["states"].append(copy.deepcopy(optimizer.state_dict()))
        cases.append(case)
torch.save({"cases": cases}, sys.argv[1])
