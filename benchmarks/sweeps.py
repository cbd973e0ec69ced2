"""Rerun the supplement's sweeps: python benchmarks/sweeps.py [--iterations N] [--set NAME]."""

from argparse import ArgumentParser

import pandas as pd
from common import sets, show

import pyconfounded as pc

SWEEPS = {"ae_layers": [1, 2, 4], "disc_layers": [1, 2, 4, 10], "scaling": ["linear", "sigmoid"]}

parser = ArgumentParser(description=__doc__)
parser.add_argument("--set", default="tcga_tp53_by_cancertype")
parser.add_argument("--iterations", type=int, default=pc.Paper().iterations)
args = parser.parse_args()
adata, rows = sets.load(args.set), {}
for setting, values in SWEEPS.items():
    for value in values:
        model = pc.Confounded(method=pc.Paper(iterations=args.iterations, **{setting: value}))
        model.fit(adata.X, batch=adata.obs["batch"])
        rows[f"{setting}={value}"] = pd.DataFrame(model.losses_).tail(50).mean()
show(pd.DataFrame(rows).T)
