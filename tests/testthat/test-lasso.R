test_that("a LASSO model is saved with its correction, and predicts in a new cohort", {
  data <- simulateBatches(120, 60, batches = 3, seed = 1)
  late <- data$samples$batch == "batch2"
  positive <- data$samples$label == data$samples$label[1]
  results <- lassoStudy(data$values[, !late], positive[!late],
    optimizers = "liblinear", penalties = 0.05, folds = 2, repeats = 1, correct = "confounded",
    batch = data$samples$batch[!late], seed = 1
  )
  model <- lassoModel(data$values[, !late], results)
  columns <- data$samples[late, "batch", drop = FALSE]
  chances <- predict(model, data$values[, late], columns)
  expect_gt(mean((chances > 0.5) == positive[late]), 0.9)
  again <- loadModel(saveModel(model, withr::local_tempfile()))
  expect_equal(predict(again, data$values[, late], columns), chances)
  expect_equal(again$coefficients, model$coefficients)
  expect_output(print(again), "A LASSO model")
})

test_that("survival times are refused", {
  times <- structure(cbind(time = 1:30, status = 0:1), type = "right", class = "Surv")
  expect_error(lassoStudy(simulateBatches(30, 20, seed = 1)$values, times), "survival times")
})
