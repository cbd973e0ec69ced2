"""Time pp.confounded on kang_8donors beside PCA and harmonypy and, with --scvi, ten of scVI's 400 epochs."""

import sys

import numpy as np
from harness import planted_donors, referee, scvi_model, seconds

import pyconfounded as pc

adata = planted_donors()
imports = seconds(lambda: pc.Confounded)
referee.harmony(adata[::10])  # the peer gets its imports and warm-up for free
runs = np.array([[seconds(lambda: pc.pp.confounded(adata)), seconds(lambda: referee.harmony(adata))] for _ in range(5)])
ours, peer = np.median(runs, 0)
assert adata.uns["confounded"]["diagnostics"]["corrected"]
print(f"Over PCA + harmonypy: {ours / peer:.1f} (median of five), {runs[0, 0] / peer:.1f} (first call)")
print(f"Importing torch adds {imports / peer:.1f}")
if "--scvi" in sys.argv:
    model = scvi_model(adata)
    print(f"scVI over ours: {40 * seconds(lambda: model.train(10, enable_progress_bar=False)) / ours:.0f}")
