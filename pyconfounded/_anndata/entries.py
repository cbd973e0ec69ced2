"""The names and the `uns` entry of a result."""

from typing import Any

import pandas as pd
from anndata import AnnData

from .. import __version__
from .._runtime.messages import listed, log, warn
from .._runtime.spelling import arg

UNS_VERSION = 1


def check_key(key: str, layer: str | None) -> None:
    if not key or "/" in key or key == layer:
        raise ValueError(f"{arg('key_added')} must be a name without a slash, and not that of the input layer.")


def record(params: dict[str, Any], **results: Any) -> dict[str, Any]:
    """An `uns` entry. Older anndata can't store None, so settings that were not given are left out."""
    given = {name: value for name, value in params.items() if value is not None}
    return {"version": UNS_VERSION, "package_version": __version__, "params": given, **results}


def entry_of(adata: AnnData, key: str) -> dict[str, Any] | None:
    """The entry that this package recorded under that name."""
    entry = adata.uns.get(key)
    return entry if isinstance(entry, dict) and "package_version" in entry else None


def corrections(adata: AnnData) -> list[str]:
    """The layers that this package wrote."""
    return [name for name in adata.uns if name in adata.layers and entry_of(adata, name)]


def all_slots(key: str) -> list[tuple[str, str]]:
    """The places of a result of that name."""
    return [
        ("layers", key),
        ("obsm", f"X_{key}"),
        ("uns", key),
        ("obs", f"{key}_support"),
        ("var", f"{key}_change"),
        ("var", f"{key}_skipped"),
    ]


def slots_of(adata: AnnData, key: str) -> list[tuple[str, str]]:
    """Those that hold something."""
    return [(part, name) for part, name in all_slots(key) if name in getattr(adata, part)]


def check_not_the_users(adata: AnnData, key: str, *, is_named: bool) -> None:
    """Refuse to replace what we didn't write. A name that the user gave covers the layer, the embedding and `uns`.

    Joining AnnDatas drops `uns`, so our columns are also known by their values.
    """
    if entry_of(adata, key) is not None:
        return
    support = adata.obs.get(f"{key}_support")
    if support is not None and support.dtype == "float32" and not (support.abs() > 1).any():
        return
    taken = [f"{part}[{name}]" for part, name in slots_of(adata, key) if part in ("obs", "var") or not is_named]
    if taken:
        raise ValueError(
            f"The result would replace your {listed(taken)}. Rename that, or give another {arg('key_added')}."
        )


def with_predictions(obs: pd.DataFrame, columns: dict[str, Any]) -> pd.DataFrame:
    """The `columns` are a label and its confidence, or none. Ours are replaced, and known by their types."""
    kinds = {name: obs[name].dtype for name in columns if name in obs}
    if kinds and list(map(str, kinds.values())) not in (["category", "float32"], ["category", "float64"]):
        raise ValueError(f"The predicted labels would replace your {listed(kinds)}. Rename that first.")
    return obs.assign(**columns)


def announce_losses(adata: AnnData, key: str, written: list[tuple[str, str]]) -> None:
    """Say what a result that fills the slots `written` replaces, and what it leaves out of date."""
    ours = entry_of(adata, key) is not None
    taken = [slot for slot in slots_of(adata, key) if slot[0] not in ("obs", "var")]  # these columns go with the rest
    replaced, stale = ([f"{s[0]}[{s[1]}]" for s in taken if (s in written) == kind] for kind in (True, False))
    if replaced:
        tell, whose = (log.info, "an earlier result") if ours else (warn, "what was")
        tell(f"This replaces {whose} in {listed(replaced)}. To keep both, give another {arg('key_added')}.")
    if stale:
        warn(f"This run leaves {listed(stale)} as an earlier one made it, so uns[{key!r}] doesn't describe that.")
