"""Work on a sparse matrix's stored values gives what numpy gives on the dense one."""

import numpy as np
import pytest
import scipy.sparse as sp
import torch
from helpers import corrected

from pyconfounded._matrix.upload import upload
from pyconfounded._method.cells import genes
from pyconfounded._method.cells.runs import Runs
from pyconfounded._numerics import draws
from pyconfounded._numerics.indicators import Indicators
from pyconfounded._numerics.layout import Stored
from pyconfounded._numerics.threads import CPU


@pytest.fixture(params=range(3))
def block(request):
    """With empty rows and genes, in shuffled rows."""
    rng = np.random.default_rng(request.param)
    matrix = sp.random(40, 25, 0.1, "csr", np.float32, random_state=request.param)
    rows = rng.permutation(40)[:30]
    return *upload(matrix, rows, CPU, sparse=True), matrix[rows].toarray(), rng


def test_sums_and_products(block):
    values, layout, dense, rng = block
    right, left = (torch.tensor(rng.normal(size=(size, 3)), dtype=torch.float32) for size in (25, 30))
    np.testing.assert_array_equal(layout.dense(values), dense)
    np.testing.assert_allclose(layout.row_sums(values), dense.sum(1), rtol=1e-6)
    np.testing.assert_array_equal(layout.least_positive(values), np.where(dense > 0, dense, np.inf).min(1))
    np.testing.assert_array_equal(layout.gene_maxima(-values), (-dense).max(0))
    np.testing.assert_array_equal(layout.chosen(values, torch.tensor([7, 2])), dense[:, [7, 2]])
    np.testing.assert_allclose(layout.times(values, right), dense @ right.numpy(), atol=1e-5)
    np.testing.assert_allclose(layout.cross(values, left), dense.T @ left.numpy(), atol=1e-5)
    assert torch.equal(draws.row_keys(values, layout), draws.row_keys(torch.tensor(dense)))


def test_indicators(block):
    values, layout, dense, rng = block
    columns = np.hstack([np.eye(size, dtype=np.float32)[rng.integers(size, size=30)] for size in (3, 5)])
    indicators, weight = Indicators.of(torch.tensor(columns)), torch.rand(30)
    np.testing.assert_array_equal(indicators.dense(), columns)
    np.testing.assert_allclose(indicators.cross(layout, values, weight), columns.T * weight.numpy() @ dense, atol=1e-5)


def test_the_compiled_ambient_share_is_torchs(block, monkeypatch):
    values, layout, _, _ = block
    given = values, layout, torch.rand(30, 5).softmax(1), torch.rand(5, 25) ** 4, torch.rand(30, 5), 0.05
    compiled = genes._own_share(*given)
    monkeypatch.setattr(genes, "kernels_for", lambda _: None)
    np.testing.assert_allclose(compiled, genes._own_share(*given), rtol=1e-4)


@pytest.mark.parametrize("sizes", [[1, 1], [70, 3, 16], [300, 9]])
def test_products_by_batch(sizes):
    runs = Runs(torch.repeat_interleave(torch.tensor(sizes)))
    values, matrices = torch.rand(sum(sizes), 4), torch.rand(len(sizes), 4, 3)
    parts = values.split(sizes)
    expected = torch.cat([part @ matrix for part, matrix in zip(parts, matrices, strict=True)])
    np.testing.assert_allclose(runs.times(values, matrices), expected, rtol=1e-5)
    np.testing.assert_allclose(runs.cross(values, values), torch.stack([part.T @ part for part in parts]), rtol=1e-5)


def test_a_sparse_matrix_is_never_made_dense_in_all_its_genes(cells, monkeypatch):
    dense = Stored.dense

    def narrow(layout, values):
        assert layout.genes < cells.n_vars
        return dense(layout, values)

    monkeypatch.setattr(Stored, "dense", narrow)
    fixed = corrected(cells, mask_var=np.arange(cells.n_vars) < 100)
    assert not np.allclose(fixed, cells.X.toarray())
