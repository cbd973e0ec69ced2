bulk <- simulateBatches(60, 80, batches = 3, seed = 0)
cells <- simulateBatches(120, 60, scale = "counts", seed = 0)
quietly <- function(...) suppressMessages(confounded(..., seed = 3))
expected <- quietly(bulk$values, bulk$samples$batch)

# Runs Python's own public call, and returns its variable `result`.
inPython <- function(code) {
  reticulate::py_run_string(paste("import inspect, numpy, pyconfounded as pc", code, sep = "\n"), local = TRUE)$result
}
