test_that("ComBat runs in this R, and is sva's", {
  own <- suppressMessages(sva::ComBat(bulk$values, bulk$samples$batch))
  scores <- suppressWarnings(compareCorrections(
    bulk$values, bulk$samples$batch, bulk$samples$label,
    methods = "combat", corrected = list(own = own, confounded = expected), seed = 0
  ))
  expect_identical(scores$name, c("uncorrected", "combat", "own", "confounded"))
  expect_equal(scores$mse[2:3], rep(mean((own - bulk$values)^2), 2), tolerance = 1e-4)
  expect_identical(nrow(ggplot2::layer_data(plotComparison(scores))), 16L)
})

test_that("a container's own results are scored, drawn and reported", {
  data <- quietly(SingleCellExperiment::SingleCellExperiment(list(logcounts = bulk$values), colData = bulk$samples))
  scores <- suppressWarnings(evaluateCorrection(data, "batch", "label", embeddings = "confounded", seed = 0))
  expect_identical(scores$name, c("uncorrected", "confounded", "confounded.dims"))
  expect_lt(scores$forest_leak[2], scores$forest_leak[1] - 0.15)
  expect_identical(nrow(ggplot2::layer_data(plotCorrection(data, "batch", "label"))), 120L)
  path <- withr::local_tempfile(fileext = ".html")
  report <- suppressWarnings(writeReport(data, "batch", "label", path, methods = "scale_batches"))
  page <- paste(readLines(path, warn = FALSE), collapse = "")
  expect_match(page, substr(attr(report, "verdict"), 1, 20), fixed = TRUE)
})

test_that("the design check agrees with chisq.test", {
  check <- suppressMessages(checkDesign(bulk$values, bulk$samples$batch, bulk$samples$label))
  counts <- table(bulk$samples[c("batch", "label")])
  expect_equal(c(xtabs(samples ~ ., check)), c(counts))
  statistic <- suppressWarnings(chisq.test(counts))$statistic
  expect_equal(attr(check, "cramers_v"), sqrt(unname(statistic) / 60 / (min(dim(counts)) - 1)))
})

test_that("the study finds the gene behind a label, by glmnet too", {
  values <- withr::with_seed(1, matrix(rnorm(3000), 20, dimnames = list(letters[1:20], NULL)))
  label <- replace(values["c", ] > 0.5, 1, NA)
  results <- suppressMessages(lassoStudy(
    values, label, rep(1:2, 75), c("liblinear", "glmnet"),
    penalties = c(0.1, 0.01), repeats = 1, seed = 0
  ))
  expect_identical(nrow(results), 16L)
  expect_true(all(lassoSummary(results)$aupr_test > 0.95))
  model <- lassoModel(values, results, newdata = values[, 2:41], new.columns = data.frame(stratify = rep(1, 40)))
  expect_identical(model$coefficients$feature[which.max(model$coefficients$coefficient)], "c")
  expect_gt(mean((model$predictions > 0.5) == label[2:41]), 0.85)
  rows <- vapply(c("aupr", "size"), function(type) nrow(ggplot2::layer_data(plotStudy(results, type))), 1L)
  expect_identical(unname(rows), c(12L, 16L))
  expect_identical(nrow(ggplot2::layer_data(plotStudy(results, "gaps"), 2)), 4L)
  expect_error(lassoStudy(values, label, folds = 1), "`folds` must be 2")
})
