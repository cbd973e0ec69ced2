"""Turn a model of format 1, which named release 0.1.0's classes and fields, into a document of format 2."""

from typing import Any

from torch import Tensor

from ..._data.profile import Profile

# Each class's kind, and those of its fields that have another name as entries.
_KINDS: dict[str, tuple[str, dict[str, str]]] = {
    "Model": (
        "residual_model",
        {
            "batch_names": "batch_keys",
            "protected": "protect",
            "removed": "remove",
            "constant": "skipped",
            "state_genes": "gene_mask",
            "chains": "routes",
        },
    ),
    "Scale": ("scale", {}),
    "Coding": ("column", {"spread": "sd"}),
    "Anchors": ("anchors", {"kept": "amounts"}),
    "Chain": ("route", {"links": "steps", "fitted_keys": "fitted_rows"}),
    "Link": ("key_step", {"stage": "correction"}),
    "Stage": ("latent_correction", {"state_genes": "genes", "scale": "latent_sd", "blocks": "gene_blocks"}),
    "Encoder": (
        "encoder",
        {
            "protected": "protect_slopes",
            "removed": "remove_slopes",
            "moves": "weights",
            "stretch": "transport",
            "mover": "network",
        },
    ),
    "Mixture": ("mixture", {"makeup": "groups", "width": "variance", "pull": "log_weights"}),
    "Mover": ("mover", {}),
    "GeneBlock": ("hurdle", {"keys": "draw_keys", "zeros_special": "zero_is_undetected"}),
    "Curve": ("curve", {}),
    "Detection": ("detection", {}),
    "Level": ("level", {"own_spread": "batch_sd", "goal_spread": "target_sd"}),
    "Linear": ("predictor", {"own": "batch", "goal": "target", "interplay": "interaction"}),
    "Interplay": ("interaction", {}),
    "PaperModel": (
        "autoencoder_model",
        {"options": "settings", "constant": "skipped", "mean": "fill", "history": "losses"},
    ),
    "Paper": ("autoencoder_settings", {}),
}


def _one_set(node: Any, which: int) -> Any:
    """Format 1 stacked two sets of targets: for new samples, and for those that the model was fitted on."""
    if not isinstance(node, dict):
        return [_one_set(item, which) for item in node] if isinstance(node, list) else node
    return {
        key: value[which] if key in ("target", "target_sd", "loadings") else _one_set(value, which)
        for key, value in node.items()
    }


def _converted(node: Any, tensors: dict[str, Tensor]) -> Any:
    if not isinstance(node, dict):
        return [_converted(item, tensors) for item in node] if isinstance(node, list) else node
    if "tensor" in node:
        return tensors[str(node["tensor"])]
    fields = {key: _converted(value, tensors) for key, value in node["fields"].items()}
    if "class" not in node:
        return fields
    kind, names = _KINDS[node["class"]]
    part: dict[str, Any] = {"kind": kind} | {names.get(field, field): value for field, value in fields.items()}
    if kind == "autoencoder_model":
        part["weights"] = {name.replace("judge.", "discriminator."): value for name, value in part["weights"].items()}
    if kind == "autoencoder_settings":
        part |= {"as_run": False, "draw": False}
    if kind == "hurdle":
        part["zeroes_any"] = True
    if kind == "key_step":
        both = part["correction"]
        part["correction"], part["fitted_correction"] = _one_set(both, 0), _one_set(both, 1)
    return part


def migrate(tree: dict[str, Any], tensors: dict[str, Tensor]) -> dict[str, Any]:
    """The document, with its tensors in place."""
    document = _converted(tree, tensors)
    document["options"] = document.pop("settings")
    if document["options"]["method"] == "paper":  # the word has other defaults now
        document["options"]["method"] = document["model"]["settings"]
    if (anchors := document["model"].get("anchors")) is not None:  # they show what the fitted values were like
        scale = document["model"]["scale"]
        values = anchors["values"] if scale["name"] == "log" else anchors["values"].expm1()
        values = {"log": values, "linear": values * scale["unit"], "counts": values.round()}[scale["name"]]
        scale["profile"] = {"kind": "profile", **vars(Profile.of(values.numpy()))}
    return document
