model <- suppressMessages(fitModel(bulk$values, bulk$samples$batch, seed = 3))

test_that("a model survives saveRDS, and matches genes by name", {
  saveRDS(model, path <- withr::local_tempfile())
  expect_equal(predict(readRDS(path), bulk$values[80:1, ], bulk$samples$batch), expected[80:1, ], tolerance = 1e-5)
  alone <- predict(model, bulk$values[, 1, drop = FALSE], bulk$samples$batch[1])
  expect_equal(alone, expected[, 1, drop = FALSE], tolerance = 1e-5)
  expect_output(print(model), "80 genes")
})

test_that("R and Python share the file", {
  path <- saveModel(model, withr::local_tempfile())
  start <- sprintf("a = pc.datasets.simulate(60, 80, n_batches=3); path = r'%s'; batch = a.obs['batch']\n", path)
  fixed <- inPython(paste0(start, "result = pc.Confounded.load(path).transform(a.X, batch=batch).astype(float).T"))
  expect_equal(fixed, unname(expected), tolerance = 1e-6)
  inPython(paste0(start, "result = pc.Confounded(random_state=3).fit(a.X, batch=batch).save(path)"))
  expect_equal(predict(loadModel(path), bulk$values, bulk$samples$batch), expected, tolerance = 1e-6)
  writeLines("no model", path)
  expect_error(loadModel(path), "damaged", class = "confounded_error")
})

test_that("a model labels a query by itself, and holds no sample", {
  data <- SummarizedExperiment::SummarizedExperiment(bulk$values, colData = bulk$samples)
  early <- data$batch != "batch2"
  first <- suppressMessages(fitModel(data[, early], save.labels = "label"))
  query <- suppressMessages(confounded(data[, !early], model = first))
  expect_gt(mean(query$label_predicted == as.character(query$label)), 0.8)
  expect_true(all(query$label_confidence >= 0 & query$label_confidence <= 1))
  own <- SummarizedExperiment::assay(predict(first, data[, early]), "confounded")[, 1]
  expect_length(grepRaw(writeBin(unname(own[1:3]), raw(), size = 4), serialize(first, NULL), fixed = TRUE), 0)
})

test_that("a study refuses an assay that was corrected with its label protected", {
  data <- SummarizedExperiment::SummarizedExperiment(bulk$values, colData = bulk$samples)
  data$outcome <- rep(c("good", "poor"), 30)
  data <- suppressWarnings(suppressMessages(confounded(data, protect = "outcome")))
  expect_error(lassoStudy(data, "outcome", assay.type = "confounded"), "'outcome' protected")
})

test_that("a new batch is named, and then learnt", {
  data <- SummarizedExperiment::SummarizedExperiment(bulk$values, colData = bulk$samples)
  early <- data$batch != "batch2"
  first <- suppressMessages(fitModel(data[, early]))
  expect_error(predict(first, data), "'batch2'. Call adaptModel")
  fixed <- SummarizedExperiment::assay(predict(adaptModel(first, data), data), "confounded")
  before <- SummarizedExperiment::assay(predict(first, data[, early]), "confounded")
  expect_equal(fixed[, early], before, tolerance = 1e-5)
  gap <- function(values) mean(abs(rowMeans(values[, early]) - rowMeans(values[, !early])))
  expect_lt(gap(fixed), 0.7 * gap(bulk$values))
})

test_that("new samples get the fitted coding of poly, ns, bs and scale", {
  data <- simulateBatches(60, 40, seed = 1)
  withr::local_seed(1)
  data$samples$age <- runif(60, 20, 80)
  values <- data$values + outer(rnorm(40), sin(data$samples$age / 15))
  x <- SummarizedExperiment::SummarizedExperiment(list(logs = values), colData = data$samples)
  young <- x$age < 45
  formulas <- c(
    ~ poly(age, 2), ~ splines::ns(age, 3), ~ splines::bs(age, knots = 50), ~ scale(age):poly(age, 1) + I(age > 50)
  )
  for (formula in formulas) {
    fit <- function(remove) suppressMessages(fitModel(x, remove = remove, seed = 1))
    fixed <- function(model, x, remove) {
      SummarizedExperiment::assay(suppressMessages(predict(model, x, remove = remove)), "confounded")
    }
    model <- loadModel(saveModel(fit(formula), withr::local_tempfile()))
    whole <- fixed(model, x, formula)
    expect_equal(fixed(model, x[, young], formula), whole[, young], tolerance = 1e-5)
    if (length(labels(terms(formula))) == 1) {
      expect_equal(fixed(model, x[, young], NULL), whole[, young], tolerance = 1e-5)
      in_r <- model.matrix(formula, data$samples)
      expect_equal(whole, fixed(fit(in_r), x, in_r), tolerance = 0.01)
    }
  }
  old <- suppressMessages(fitModel(x, remove = list(`scale(age)` = c(scale(x$age)))))
  expect_error(predict(old, x, remove = ~ scale(age)), "fitted with the columns scale")
})
