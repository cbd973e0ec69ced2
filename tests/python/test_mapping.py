"""New data on a stored reference, a given embedding, and the habits of Python's ecosystem."""

from types import SimpleNamespace

import anndata as ad
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from helpers import dense, log_normalised, profile_gap
from sklearn.metrics import roc_auc_score

import pyconfounded as pc
from pyconfounded._cli import main


@pytest.fixture(params=["cells", "bulk"])
def split(request, tmp_path):
    """A reference of one batch, with its model saved, and a query."""
    cells = request.param == "cells"
    adata = pc.datasets.simulate(1200 if cells else 80, 200, n_types=4, scale="counts" if cells else "log")
    adata.X = log_normalised(adata.X) if cells else adata.X
    reference, query = (adata[adata.obs["batch"] == name].copy() for name in ("batch0", "batch1"))
    pc.pp.confounded(reference, save_model=tmp_path / "model")
    return reference, query, tmp_path / "model"


def test_a_query_lands_among_the_reference_which_stays_as_it_was(split):
    reference, query, path = split
    before, model = path.read_bytes(), pc.Confounded.load(path)
    again = pc.pp.confounded(query, model=model, copy=True)
    pc.pp.confounded(query, model=path)
    np.testing.assert_array_equal(again.obsm["X_confounded"], query.obsm["X_confounded"])
    np.testing.assert_array_equal(dense(reference.layers["confounded"]), dense(reference.X))
    assert path.read_bytes() == before
    unlearnt = model.transform(query.X, batch=query.obs["batch"])
    np.testing.assert_array_equal(dense(unlearnt), dense(query.layers["confounded"]))
    embedded = model.adapt(query.X, batch=query.obs["batch"]).embed(query.X, batch=query.obs["batch"])
    np.testing.assert_allclose(embedded, query.obsm["X_confounded"], atol=1e-4)
    centres = [
        pd.DataFrame(a.obsm["X_confounded"]).groupby(a.obs["label"].to_numpy()).mean() for a in (reference, query)
    ]
    assert np.square(centres[0] - centres[1]).sum(axis=1).mean() < 0.1 * centres[0].var().sum()
    pc.tl.transfer_labels(query, reference, "label")
    assert (query.obs["label_predicted"].astype(str) == query.obs["label"]).mean() > 0.95


def test_genes_match_by_name_with_some_missing_and_some_extra(split, caplog):
    reference, query, path = split
    query = query[:, np.random.default_rng(0).permutation(200)[:150]].copy()
    query.var_names = ["mine", *query.var_names[1:]]
    pc.pp.confounded(query, model=path)
    fixed = query.layers["confounded"]
    assert "lacks 51 of the model's genes" in caplog.text
    assert "has 1 extra" in caplog.text
    assert sp.issparse(fixed) == sp.issparse(query.X)
    np.testing.assert_array_equal(dense(fixed)[:, 0], dense(query.X)[:, 0])
    assert query.var.loc["mine"].tolist() == [0, True]
    known = dense(reference[:, query.var_names[1:]].X)
    is_known = np.arange(len(known) + query.n_obs) < len(known)
    before, after = (profile_gap(np.vstack([known, dense(x)[:, 1:]]), is_known) for x in (query.X, fixed))
    assert after < 0.5 * before
    pc.tl.transfer_labels(query, reference, "label")
    assert (query.obs["label_predicted"].astype(str) == query.obs["label"]).mean() > 0.9


def test_what_cannot_be_mapped_is_refused(split):
    reference, query, path = split
    with pytest.raises(ValueError, match="Too few genes in common: the data has 60 of the model's 200"):
        pc.pp.confounded(query[:, :60].copy(), model=path)
    with pytest.raises(ValueError, match="would overwrite"):
        pc.pp.confounded(query, model=path, save_model=path)
    alone = pc.pp.confounded(query, save_model=path.with_name("other"), copy=True)
    with pytest.raises(ValueError, match="reference's space"):
        pc.tl.transfer_labels(alone, reference, "label")
    query.X = np.expm1(dense(query.X)).round()
    with pytest.raises(ValueError, match="fitted on the log scale"):
        pc.pp.confounded(query, model=path)


def test_a_gene_that_new_cells_lack_is_named(tmp_path):
    adata = pc.datasets.simulate(700, 200, n_types=4, scale="counts")
    known, counts = (adata.obs["batch"] == "batch0").to_numpy(), dense(adata.X).copy()
    counts[:, 0] = 2 * known
    adata.X = log_normalised(counts)
    pc.pp.confounded(adata[known].copy(), composition="different", save_model=tmp_path / "model")
    with pytest.warns(UserWarning, match=f"'{adata.var_names[0]}'.* are zero throughout a batch"):
        pc.pp.confounded(adata[~known].copy(), model=tmp_path / "model")


def test_a_type_that_the_reference_lacks_gets_a_low_confidence(tmp_path):
    adata = pc.datasets.simulate(700, 200, n_types=4, scale="counts")
    known, adata.X = adata.obs["batch"] == "batch0", log_normalised(adata.X)
    reference, query = (
        adata[known & (adata.obs["label"] != "type0")].copy(),
        adata[~known & (adata.obs["label"] != "type3")].copy(),
    )
    pc.pp.confounded(reference, save_model=tmp_path / "model")
    pc.pp.confounded(query, model=tmp_path / "model")
    pc.tl.transfer_labels(query, reference, "label")
    new, confidence = query.obs["label"] == "type0", query.obs["label_confidence"]
    assert roc_auc_score(~new, confidence) > 0.98
    assert confidence[new].median() < 0.2 < 0.5 < confidence[~new].median()


def test_the_command_line_maps_and_labels(split, monkeypatch):
    reference, query, path = split
    monkeypatch.chdir(path.parent)
    reference.write_h5ad("reference.h5ad")
    query.write_h5ad("query.h5ad")
    assert main(["correct", "query.h5ad", "--model", "model"]) == 0
    assert main(["label", "query_confounded.h5ad", "reference.h5ad", "--label", "label"]) == 0
    pc.tl.transfer_labels(query := pc.pp.confounded(query, model=path, copy=True), reference, "label")
    np.testing.assert_allclose(pd.read_csv("labels.csv")["label_confidence"], query.obs["label_confidence"], atol=1e-4)


@pytest.mark.parametrize(("samples", "left"), [(60, 0.7), (500, 0.5)])
def test_a_given_embedding_is_corrected_in_all_its_dimensions_without_genes(samples, left):
    rng, batch = np.random.default_rng(0), np.arange(samples) % 2
    truth = rng.normal(size=(samples, 12)) + 12 * np.eye(12)[np.arange(samples) % 3] + 5
    given = truth + np.outer(batch - 0.5, rng.normal(0, 1.2, 12))
    adata = ad.AnnData(obs=pd.DataFrame({"batch": batch}).rename(index=str), obsm={"X_pca": given})
    pc.pp.confounded(adata, use_rep="X_pca")
    assert np.square(adata.obsm["X_confounded"] - truth).mean() < left * np.square(given - truth).mean()
    assert "confounded" not in adata.layers


@pytest.mark.parametrize("kind", ["bulk", "cells"])
def test_n_comps_sets_the_embeddings_size(kind, request):
    assert pc.pp.confounded(request.getfixturevalue(kind), n_comps=7, copy=True).obsm["X_confounded"].shape[1] == 7


def test_other_containers_get_the_call_to_make(bulk):
    with pytest.raises(TypeError, match=r"pc.pp.confounded\(adata"):
        pc.Confounded().fit(bulk, batch=bulk.obs["batch"])
    with pytest.raises(TypeError, match=r"mdata\['rna'\]"):
        pc.pp.confounded(SimpleNamespace(mod={"atac": bulk, "rna": bulk}))
    bulk.raw, bulk.X = bulk, None
    with pytest.raises(ValueError, match=r"raw.to_adata\(\)"):
        pc.pp.confounded(bulk)


def test_a_series_is_matched_by_its_index(bulk):
    frame, batch = bulk.to_df(), bulk.obs["batch"]
    expected = pc.Confounded().fit_transform(frame, batch=batch)
    pd.testing.assert_frame_equal(pc.Confounded().fit_transform(frame, batch=batch.sort_values()), expected)
    with pytest.warns(UserWarning, match="matched by position"):
        pc.Confounded().fit(frame, batch=batch.reset_index(drop=True))
    with pytest.raises(ValueError, match="Give them one index"):
        pc.Confounded().fit(frame, batch=batch.rename(str.upper))


def test_missing_genes_do_not_hold_a_distant_technology_back(real, tmp_path):
    adata = real("panc8_1k")
    adata.obs = adata.obs[["batch", "label"]]
    new, most = adata.obs["batch"] == "indrop", np.random.default_rng(0).random(adata.n_vars) < 0.7
    reference, right = adata[~new].copy(), []
    pc.pp.confounded(reference, save_model=tmp_path / "model")
    for query in (adata[new].copy(), adata[new, most].copy()):
        pc.pp.confounded(query, model=tmp_path / "model")
        pc.tl.transfer_labels(query, reference, "label")
        right.append((query.obs["label_predicted"].astype(str) == query.obs["label"].astype(str)).mean())
    assert right[1] > right[0] - 0.07 > 0.6
