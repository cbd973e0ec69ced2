"""Nest a model of format 3 as format 4 does. The schema knows its names."""

from typing import Any

Document = dict[str, Any]
KERNEL_WIDTH = 2.5  # the mixture's variance over the noise's


def migrate(model: Document) -> Document:
    model["scale"]["kind"] = model["scale"].pop("name")
    if model["kind"] == "autoencoder_model":
        names = {"settings": "options", "fill": "mean", "losses": "history"}
        return {names.get(name, name): value for name, value in model.items()}
    names = {"batch_keys": "batch_keys", "protect": "protected", "remove": "removed", "order": "order"}
    model["coding"] = {new: model.pop(old) for old, new in names.items() if old in model}
    model["hiders"] = [hider] if (hider := model.pop("hider", None)) else []
    for part in [*model["parts"], *model.get("drifts", []), *(hider["scope"] for hider in model["hiders"])]:
        if "has_floor" in part:
            part["floor"] = {"at_zero": part.pop("has_floor")}
    for aligner in (part["aligner"] for part in model["parts"] if "aligner" in part):
        weight, mixture = aligner.pop("weight"), aligner["mixture"]
        if aligner["mover"] is not None:
            unit = (mixture["variance"] / KERNEL_WIDTH) ** 0.5
            aligner["mover"] |= {"origin": mixture["centres"].mean(dim=0), "unit": unit, "weight": weight}
    if isinstance(summary := model["reference"], dict):
        model["reference"] = {"left": summary.pop("left"), "summary": summary}
    for name in ("far", "covered", "steepness"):  # of a confidence that was no chance
        (model.get("labeller") or {}).pop(name, None)
    return model
