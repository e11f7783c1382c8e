"""Migrate checkpoints of format version 1, which stored the training config instead of model metadata."""

from typing import Any

import torch

_NEIGHBOURS = ("twodpca", "pca")
_HYPERPARAMETER_KEYS = ("learning_rate", "head_factor", "weight_decay", "label_smoothing", "optimiser", "schedule")
_NETWORK_OPTION_KEYS = (
    *("dropout", "freeze", "enlarge", "image_size", "interpolation"),
    *("head", "random_dense", "backbone", "components", "variance"),
)


def migrate_format_1(content: dict[str, Any]) -> dict[str, Any]:
    """Convert a checkpoint's content to format 2. Lightning's trainer state is preserved, so a run can resume."""
    stored = content["bearing"]
    config = stored["config"]
    model, window, faults = config["model"], config["window"], config["data"]["faults"]
    options = {key: model[key] for key in _NETWORK_OPTION_KEYS if key in model}
    objective = {
        "name": "each_fault" if faults else "one_class",
        "classes": stored["classes"],
        "smoothing": model.get("label_smoothing", 0.0),
        "cutoffs": stored["cutoffs"],
    }
    metadata = {
        "objective": objective,
        "window": {key: window[key] for key in ("resample", "sample_rate", "length", "seconds", "revolutions")},
        "image": config["image"],
        "batch_size": 512 if model["name"] == "compact" else 32,
        "simulated": config["data"]["name"].startswith("simulated"),
        **{key: stored[key] for key in ("image_shape", "familiarity", "tested_on", "bearings_held_out")},
    }
    provenance = {
        "data_digest": stored["data_digest"],
        "learnt": {"landmarks": stored["learnt"]},
        "inherited": None,
        "settings": config,
        "history": content.get("history", [stored["figures"]]),
    }
    section = {"format_version": 2, "network": model["name"], "options": options}
    return (
        {"pytorch-lightning_version": "2.6.0"}
        | content
        | {
            "bearing": section | {"description": metadata, "provenance": provenance},
            "hyper_parameters": {key: model[key] for key in _HYPERPARAMETER_KEYS if key in model},
            "state_dict": content["state_dict"] | ({"unused": torch.zeros(())} if model["name"] in _NEIGHBOURS else {}),
        }
    )
