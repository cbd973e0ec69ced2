test_that("edgeR's and limma's classes come back as themselves", {
  counts <- as.matrix(cells$values)[, 1:24]
  samples <- cells$samples[1:24, ]
  fixed <- suppressWarnings(quietly(edgeR::DGEList(counts, samples = samples)))
  expect_s4_class(fixed, "DGEList")
  expect_identical(fixed$counts, suppressWarnings(quietly(counts, samples$batch)))
  arrays <- quietly(methods::new("EList", list(E = bulk$values, targets = bulk$samples)))
  expect_s4_class(arrays, "EList")
  expect_identical(arrays$E, expected)
})

test_that("a formula and a model matrix protect what their columns do", {
  samples <- transform(bulk$samples, age = 30.5 + (seq_along(batch) * 7) %% 41)
  data <- SummarizedExperiment::SummarizedExperiment(bulk$values, colData = samples)
  with <- function(protect) SummarizedExperiment::assay(quietly(data, protect = protect), "confounded")
  named <- with(c("label", "age"))
  expect_gt(mean(abs(named - expected)), 0.005)
  expect_identical(with(~ label + age), named)
  expect_equal(with(stats::model.matrix(~ label + age, samples)), named, tolerance = 1e-4)
  expect_error(with(y ~ label), "no left side")
  expect_identical(attr(suppressMessages(checkDesign(data)), "verdict"), "balanced")
})

test_that("a model that Python saved maps the same, and labels carry over", {
  path <- withr::local_tempfile()
  theirs <- inPython(sprintf(paste(
    "a = pc.datasets.simulate(60, 80, n_batches=3); late = (a.obs['batch'] == 'batch2').to_numpy()",
    "a.var_names = [f'gene{at + 1}' for at in range(80)]; path = r'%s'",
    "pc.pp.confounded(a[~late].copy(), save_model=path, random_state=3)",
    "result = pc.pp.confounded(a[late], model=path, copy=True).obsm['X_confounded'].astype(float)",
    sep = "\n"
  ), path))
  data <- SingleCellExperiment::SingleCellExperiment(list(logcounts = bulk$values), colData = bulk$samples)
  query <- quietly(data[, data$batch == "batch2"], model = path)
  expect_equal(unname(SingleCellExperiment::reducedDim(query, "confounded")), theirs, tolerance = 1e-5)
  labelled <- transferLabels(query, quietly(data[, data$batch != "batch2"]))
  expect_identical(as.character(labelled$label_predicted), as.character(query$label))
})

test_that("a given embedding is corrected in all its dimensions", {
  data <- SingleCellExperiment::SingleCellExperiment(list(logcounts = bulk$values), colData = bulk$samples)
  before <- stats::prcomp(t(bulk$values))$x[, 1:7]
  SingleCellExperiment::reducedDim(data, "pca") <- before
  after <- SingleCellExperiment::reducedDim(quietly(data, use.dimred = "pca"), "confounded")
  gaps <- function(points) sum(rowsum(scale(points, scale = FALSE), data$batch)^2)
  expect_identical(dim(after), dim(before))
  expect_lt(gaps(after), 0.2 * gaps(before))
})
