# Rebuilds the embedded example from Bioconductor's bladderbatch: every eighth probe, to three decimals.
data("bladderdata", package = "bladderbatch")
values <- Biobase::exprs(bladderEset)
samples <- Biobase::pData(bladderEset)
probes <- seq(1, nrow(values), by = 8)
tidy <- data.frame(
  sample = sub(".CEL", "", rownames(samples), fixed = TRUE),
  batch = samples$batch,
  label = samples$cancer,
  round(t(values[probes, ]), 3),
  check.names = FALSE
)
write.csv(tidy, gzfile("pyconfounded/datasets/bladder.csv.gz"), row.names = FALSE, quote = FALSE)
