"""Records what torchmetrics gives for seeded inputs: python record_torchmetrics.py > torchmetrics.json"""

import json
import math
import warnings
from typing import Any

import torch
import torchmetrics
from torchmetrics import classification, regression, text

Batches = list[tuple[torch.Tensor, torch.Tensor]]
ROWS = (9, 1, 14)  # unequal, so that a mean of the batches' values is wrong
CLASSES = 4
IGNORED = -100


def numbers(*shape: int) -> torch.Tensor:
    return (torch.randn(shape, dtype=torch.float64) * 2).round(decimals=3)


def labels(classes: int, *shape: int) -> torch.Tensor:
    return torch.randint(classes, shape)


def padded(targets: torch.Tensor) -> torch.Tensor:
    return targets.masked_fill(torch.rand(targets.shape) < 0.3, IGNORED)


def without_last_class(rows: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Class 3 is neither predicted nor a target; class 2 is predicted but no target."""
    return numbers(rows, CLASSES) - torch.tensor([0, 0, 0, 50]), labels(2, rows)


def datasets() -> dict[str, dict[str, Batches]]:
    return {
        "multiclass": {
            "plain": [(numbers(n, CLASSES), labels(CLASSES, n)) for n in ROWS],
            "probabilities": [(numbers(n, CLASSES).softmax(1).round(decimals=3), labels(CLASSES, n)) for n in ROWS],
            "absent classes": [without_last_class(n) for n in ROWS],
            "ties": [(labels(3, n, CLASSES).double() / 4, labels(CLASSES, n)) for n in ROWS],
            "padding": [(numbers(n, CLASSES), padded(labels(CLASSES, n))) for n in ROWS],
            "pixels": [(numbers(n, CLASSES, 2), labels(CLASSES, n, 2)) for n in ROWS],
            "empty": [(numbers(0, CLASSES), labels(CLASSES, 0))],
            "all padding": [(numbers(2, CLASSES), torch.full((2,), IGNORED))],
        },
        "labels": {"plain": [(labels(CLASSES, n), padded(labels(CLASSES, n))) for n in ROWS]},
        "binary": {
            "plain": [(numbers(n).sigmoid().round(decimals=3), padded(labels(2, n))) for n in ROWS],
            "ties": [(labels(3, n).double() / 2, labels(2, n)) for n in ROWS],
            "absent classes": [(labels(5, n).double() / 4, labels(1, n)) for n in ROWS],
            "empty": [(numbers(0), labels(2, 0))],
        },
        "regression": {
            "plain": [(numbers(n), numbers(n)) for n in ROWS],
            "outputs": [(numbers(n, 3), numbers(n, 3)) for n in ROWS],
            "constant": [(numbers(n), torch.ones(n, dtype=torch.float64)) for n in ROWS],
            "empty": [(numbers(0), numbers(0))],
        },
        "weights": {"plain": [(numbers(n), numbers(n).abs()) for n in ROWS]},
        "tokens": {
            "padding": [(numbers(n, 2, 5), padded(labels(5, n, 2))) for n in ROWS],
            "empty": [(numbers(0, 2, 5), labels(5, 0, 2))],
        },
    }


def metrics(task: str) -> dict[str, torchmetrics.Metric]:
    if task == "regression":
        return {"mse": regression.MeanSquaredError(), "mae": regression.MeanAbsoluteError(), "r2": regression.R2Score()}
    if task == "weights":
        return {"weighted_mean": torchmetrics.MeanMetric()}
    if task == "tokens":
        return {"perplexity": text.Perplexity(ignore_index=IGNORED)}
    common: dict[str, Any] = {"task": "binary" if task == "binary" else "multiclass", "ignore_index": IGNORED}
    if task != "binary":
        common["num_classes"] = CLASSES
    found: dict[str, Any] = {
        "accuracy": classification.Accuracy(**common),
        "confusion_matrix": classification.ConfusionMatrix(**common),
    }
    if task == "multiclass":
        found["top_2"] = classification.Accuracy(top_k=2, **common)
    averages: list[Any] = ["macro"] if task == "binary" else ["macro", "micro", "none", "weighted"]
    for average in averages:
        found[f"precision {average}"] = classification.Precision(average=average, **common)
        found[f"recall {average}"] = classification.Recall(average=average, **common)
        found[f"f1_score {average}"] = classification.F1Score(average=average, **common)
        if task != "labels" and average != "micro":
            found[f"auroc {average}"] = classification.AUROC(average=average, **common)
    return found


def evaluate(metric: torchmetrics.Metric, batches: Batches) -> list[float | None] | str:
    """The values, with None for NaN, or the name of the error."""
    try:
        for batch in batches:
            metric.update(*batch)
        return [None if math.isnan(value) else value for value in metric.compute().flatten().tolist()]
    except (ValueError, RuntimeError, IndexError) as error:
        return type(error).__name__


def main() -> None:
    warnings.simplefilter("ignore")
    torch.manual_seed(7)
    cases = [
        {
            "name": f"{task}, {name}",
            "batches": [
                [
                    {"shape": list(t.shape), "integer": not t.is_floating_point(), "values": t.flatten().tolist()}
                    for t in b
                ]
                for b in batches
            ],
            "expected": {key: evaluate(metric, batches) for key, metric in metrics(task).items()},
        }
        for task, named in datasets().items()
        for name, batches in named.items()
    ]
    lines = ",\n".join(json.dumps(case) for case in cases)
    print(f'{{"torchmetrics": "{torchmetrics.__version__}", "cases": [\n{lines}\n]}}')


if __name__ == "__main__":
    main()
