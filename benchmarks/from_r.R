# Time confounded() on 12,000 simulated cells beside the same call inside Python. Run it from the repository's root.
library(confounded)
invisible(simulateBatches(10, 10)) # starts Python
python <- reticulate::py_run_string("
import sys; sys.path.append('benchmarks')
import pyconfounded as pc
from harness import seconds
from simulated import atlas
adata = atlas(12000)
slots, batch = dict(i=adata.X.indices, p=adata.X.indptr, x=adata.X.data), list(adata.obs['batch'])
def own(): return seconds(lambda: pc.pp.confounded(adata))
")
slots <- lapply(python$slots, as.vector)
values <- Matrix::sparseMatrix(slots$i, p = slots$p, x = slots$x, index1 = FALSE)
batch <- python$batch
runs <- replicate(5, c(system.time(confounded(values, batch, seed = 0))[["elapsed"]], python$own()))
cat(sprintf("R over Python: %.2f (median of five)\n", median(runs[1, ]) / median(runs[2, ])))
