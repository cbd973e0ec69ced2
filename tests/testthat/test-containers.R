counts <- as.matrix(simulateBatches(24, 300, scale = "counts", seed = 0)$values)
runs <- rep(c("a", "b"), 12)

test_that("samples are matched by name, and a gap or a wrong length is an error", {
  named <- stats::setNames(bulk$samples$batch, colnames(bulk$values))
  expect_equal(quietly(bulk$values, c(rev(named), other = "x")), expected)
  expect_error(quietly(bulk$values, c(named[-1], other = "x")), "lacks or repeats 'sample1'")
  expect_error(quietly(bulk$values, unname(named[-1])), "59 values for 60 samples")
  scores <- function(...) suppressMessages(evaluateCorrection(bulk$values, named, seed = 0, ...))
  expect_equal(
    scores(corrected = list(ours = expected[, 60:1]), embeddings = list(dims = t(expected[1:5, 60:1]))),
    scores(corrected = list(ours = expected), embeddings = list(dims = t(expected[1:5, ])))
  )
})

test_that("a DGEList's factors, sizes and offsets fit its new counts", {
  deep <- counts * 20
  deep[1:20, runs == "b"] <- deep[1:20, runs == "b"] * 15
  given <- edgeR::calcNormFactors(edgeR::DGEList(deep))
  given$offset <- matrix(edgeR::getOffset(given), 300, 24, byrow = TRUE)
  fixed <- quietly(given, runs, composition = "same")
  expect_null(fixed$offset)
  sizes <- lapply(list(fixed, given), function(y) y$samples$lib.size * y$samples$norm.factors)
  expect_equal(sizes[[1]] / sum(sizes[[1]]), sizes[[2]] / sum(sizes[[2]]))
  expect_equal(fixed$samples$lib.size, unname(colSums(fixed$counts)))
  logs <- edgeR::cpm(fixed, log = TRUE)
  expect_lt(abs(median(rowMeans(logs[, runs == "a"]) - rowMeans(logs[, runs == "b"]))), 0.2)
  design <- model.matrix(~ rep(0:1, each = 12))
  expect_s4_class(edgeR::glmQLFit(edgeR::estimateDisp(fixed, design), design), "DGEGLM")
})

test_that("the report names samples, and ComBat's notices are passed on", {
  values <- bulk$values
  values[, "sample7"] <- values[sample(80), "sample7"]
  values[1, bulk$samples$batch == "batch0"] <- 5
  path <- withr::local_tempfile(fileext = ".html")
  expect_warning(
    suppressMessages(writeReport(values, bulk$samples$batch, path = path, methods = "combat", seed = 0)),
    "will not be adjusted"
  )
  expect_match(paste(readLines(path), collapse = ""), "sample7")
})

test_that("requirements leave out what reticulate has asked for already", {
  expect_identical(.unclaimed(c("numpy>=1.26", "numba>=0.59"), c("NumPy", "pip")), "numba>=0.59")
})
