"""Nest a model of format 3 as format 4 does. The schema knows its names."""

from typing import Any

Document = dict[str, Any]


def migrate(model: Document) -> Document:
    if model["kind"] == "autoencoder_model":
        names = {"settings": "options", "fill": "mean", "losses": "history"}
        return {names.get(name, name): value for name, value in model.items()}
    names = {"batch_keys": "batch_keys", "protect": "protected", "remove": "removed", "order": "order"}
    model["coding"] = {new: model.pop(old) for old, new in names.items() if old in model}
    if isinstance(summary := model["reference"], dict):
        model["reference"] = {"left": summary.pop("left"), "summary": summary}
    return model
