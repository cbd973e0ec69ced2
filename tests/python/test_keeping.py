"""Nothing that the user had is lost, or changed unannounced."""

import anndata as ad
import dask.array as da
import h5py
import numpy as np
import pandas as pd
import pytest
from helpers import corrected

import pyconfounded as pc
from pyconfounded._runtime.spelling import arg, spoken_in


def in_dask(path):
    adata = ad.read_h5ad(path)
    adata.X = da.from_array(h5py.File(path)["X"])
    return adata


@pytest.mark.parametrize(
    "opened", [lambda path: ad.read_h5ad(path, "r"), lambda path: pc.read(path, backed=True), in_dask]
)
@pytest.mark.parametrize("argument", ["out", "save_model"])
def test_no_output_replaces_a_file_that_holds_any_part_of_the_input(bulk, opened, argument, tmp_path):
    bulk.write_h5ad(path := tmp_path / "a.h5ad")
    before = path.read_bytes()
    with pytest.raises(ValueError, match="would overwrite"):
        pc.pp.confounded(opened(path), layer="truth", **{argument: path})
    with pytest.raises(ValueError, match="would overwrite"):
        pc.tl.report(opened(path), path=path)
    assert path.read_bytes() == before


@pytest.mark.filterwarnings("ignore:.*below chance")
def test_a_comparison_stores_its_results_beside_the_users(bulk, caplog):
    pc.pp.confounded(bulk, reference="batch0")
    bulk.layers["own"] = bulk.X * 2
    before = bulk.copy()
    pc.tl.compare(bulk, methods={"confounded": "confounded", "own": lambda data: data.X + 1})
    for name in ("confounded", "own"):
        np.testing.assert_array_equal(bulk.layers[name], before.layers[name])
    np.testing.assert_array_equal(bulk.obsm["X_confounded"], before.obsm["X_confounded"])
    assert bulk.uns["confounded"]["params"]["reference"] == "batch0"
    np.testing.assert_array_equal(bulk.layers["own_2"], bulk.X + 1)
    np.testing.assert_array_equal(bulk.layers["confounded_2"], corrected(before))
    assert "This comparison's is 'confounded_2'" in caplog.text


def test_what_is_replaced_or_left_out_of_date_is_announced(bulk, caplog):
    bulk.layers["confounded"] = bulk.X
    with pytest.raises(ValueError, match=r"would replace your 'layers\[confounded"):
        pc.pp.confounded(bulk)
    bulk.layers["mine"] = bulk.layers.pop("confounded")
    with pytest.warns(UserWarning, match=r"replaces what was in 'layers\[mine"):
        pc.pp.confounded(bulk, key_added="mine")
    pc.pp.confounded(bulk)
    with pytest.warns(UserWarning, match=r"leaves 'layers\[confounded.* as an earlier one"):
        pc.pp.confounded(bulk, output="embedding", reference="batch0")
    assert "replaces an earlier result in 'obsm" in caplog.text


@pytest.mark.parametrize("name", ["out.h5ad", "out.zarr"])
def test_text_with_gaps_is_streamed_and_stays_as_it_was(bulk, name, tmp_path):
    bulk.obs["note"], bulk.var["symbol"] = ["a", np.nan] * 45, pd.array([None, *bulk.var_names[1:]], "string")
    before = bulk.obs.copy()
    pc.pp.confounded(bulk, out=tmp_path / name)
    result = pc.read(tmp_path / name)
    assert (result.obs["note"].isna().sum(), result.var["symbol"].isna().sum()) == (45, 1)
    pd.testing.assert_frame_equal(bulk.obs, before)


@pytest.mark.parametrize("function", [pc.pp.confounded, pc.pp.scale_batches])
@pytest.mark.parametrize("opened", [lambda path: ad.read_h5ad(path, "r"), lambda path: pc.read(path, backed=True)])
def test_a_copy_of_backed_data_is_in_memory(bulk, function, opened, tmp_path):
    bulk.write_h5ad(tmp_path / "a.h5ad")
    result = function(opened(tmp_path / "a.h5ad"), copy=True, key_added="new")
    assert isinstance(result.X, np.ndarray)
    np.testing.assert_allclose(
        result.layers["new"], function(bulk, copy=True, key_added="new").layers["new"], atol=1e-4
    )


def test_a_replaced_output_keeps_its_mode(bulk, tmp_path):
    (path := tmp_path / "private.h5ad").touch(0o600)
    pc.pp.confounded(bulk, out=path)
    assert (path.stat().st_mode & 0o777, path.stat().st_size > 0) == (0o600, True)


@pytest.mark.parametrize(
    ("front_end", "names"),
    [
        ("python", ["`mask_var`", 'scale="log"']),
        ("cli", ["--mask-var", "--scale log"]),
        ("r", ["`subset.row`", 'scale = "log"']),
    ],
)
def test_arguments_are_spelt_for_the_front_end_and_the_users_text_is_not(bulk, front_end, names):
    with spoken_in(front_end):
        assert [arg("mask_var"), arg("scale", "log")] == names
        with pytest.raises(ValueError, match="'`mask_var` obs column'"):
            pc.pp.confounded(bulk, "`mask_var` obs column")
