test_that("R and Python give the same numbers, dense and sparse", {
  # To the last bit, and in a process of its own, so this also fails if torch takes R's BLAS for its own.
  fromPython <- function(arguments) {
    path <- withr::local_tempfile()
    code <- paste0(
      "import sys, pyconfounded as pc; a = pc.datasets.simulate(", arguments, "); ",
      "pc.pp.confounded(a, random_state=3); a.to_df('confounded').to_numpy(float).tofile(sys.argv[1])"
    )
    withr::local_envvar(LD_LIBRARY_PATH = NA, PYTHONPATH = system.file("python", package = "confounded"))
    system2(reticulate::py_config()$python, shQuote(c("-c", code, path)), stderr = FALSE)
    readBin(path, "double", file.size(path) / 8)
  }
  expect_identical(as.vector(expected), fromPython("60, 80, n_batches=3"))
  expect_gt(mean(abs(expected - bulk$values)), 0.05)
  fixed <- quietly(cells$values, cells$samples$batch)
  expect_s4_class(fixed, "dgCMatrix")
  expect_identical(dimnames(fixed), dimnames(cells$values))
  expect_identical(as.vector(fixed), fromPython("120, 60, scale='counts'"))
})

test_that("versions and defaults are Python's", {
  expect_identical(inPython("result = pc.__version__"), format(packageVersion("confounded")))
  same <- function(fun, python, pairs) {
    defaults <- inPython(sprintf(
      "result = {k: p.default for k, p in inspect.signature(%s).parameters.items() if p.default is not p.empty}", python
    ))
    expect_equal(unname(lapply(formals(fun)[names(pairs)], eval)), unname(lapply(defaults[pairs], unlist)))
  }
  same(confounded, "pc.pp.confounded", c(
    batch = "batch_key", method = "method", scale = "scale", output = "output", name = "key_added", device = "device"
  ))
  same(lassoStudy, "pc.tl.lasso_study", c(
    optimizers = "optimizers", folds = "n_folds", repeats = "n_repeats", filter.groups = "filter_groups"
  ))
})

test_that("set.seed repeats a call", {
  draw <- function(seed) withr::with_seed(seed, suppressMessages(confounded(cells$values, cells$samples$batch)))
  expect_identical(draw(1), draw(1))
  expect_false(identical(draw(1), draw(2)))
})

test_that("each class comes back as itself, with the result", {
  frame <- data.frame(symbol = rownames(bulk$values), bulk$values)
  expect_equal(quietly(frame, bulk$samples$batch), data.frame(symbol = frame$symbol, expected))

  set <- quietly(Biobase::ExpressionSet(bulk$values, Biobase::AnnotatedDataFrame(bulk$samples)))
  expect_identical(Biobase::assayDataElement(set, "confounded"), expected)
  expect_identical(Biobase::exprs(set), bulk$values)

  summarized <- quietly(SummarizedExperiment::SummarizedExperiment(bulk$values, colData = bulk$samples))
  expect_identical(SummarizedExperiment::assay(summarized, "confounded"), expected)
  expect_true(S4Vectors::metadata(summarized)$confounded$diagnostics$corrected)

  assays <- list(counts = cells$values, logcounts = log1p(cells$values))
  single <- quietly(SingleCellExperiment::SingleCellExperiment(assays, colData = cells$samples))
  expect_identical(SummarizedExperiment::assay(single, "confounded"), quietly(assays$logcounts, single$batch))
  expect_equal(
    SingleCellExperiment::reducedDim(single, "confounded"),
    quietly(assays$logcounts, single$batch, output = "embedding")
  )

  seurat <- quietly(SeuratObject::CreateSeuratObject(cells$values, meta.data = cells$samples), assay.type = "counts")
  expect_equal(seurat[["confounded"]]@counts, quietly(cells$values, cells$samples$batch))
  expect_identical(rownames(SeuratObject::Embeddings(seurat, "confounded.dims")), colnames(cells$values))
})

test_that("Seurat 5's layers are joined, and an empty one is named", {
  skip_if_not_installed("SeuratObject", "5.0.0")
  seurat <- SeuratObject::CreateSeuratObject(cells$values, meta.data = cells$samples)
  expect_error(quietly(seurat), "'data' is empty")
  seurat[["RNA"]] <- split(seurat[["RNA"]], rep(1:2, 60))
  expect_no_warning(fixed <- quietly(seurat, assay.type = "counts"))
  expect_equal(SeuratObject::GetAssayData(fixed[["confounded"]]), quietly(cells$values, cells$samples$batch))
  expect_identical(fixed[["RNA"]], seurat[["RNA"]])
})

test_that("a batch may be typed in any way", {
  batch <- bulk$samples$batch
  forms <- list(
    factor(batch, c("unused", unique(batch))), match(batch, sort(unique(batch))) / 2, paste0("\u00e9 \"", batch),
    rev(setNames(batch, colnames(bulk$values))), bulk$samples[60:1, "batch", drop = FALSE]
  )
  for (form in forms) expect_identical(quietly(bulk$values, form), expected)
  expect_identical(quietly(unname(bulk$values), batch), unname(expected))
})

test_that("integers stay integers, and NA stays NA", {
  counts <- as.matrix(cells$values)
  storage.mode(counts) <- "integer"
  fixed <- quietly(counts, cells$samples$batch)
  expect_type(fixed, "integer")
  expect_equal(fixed, as.matrix(quietly(cells$values, cells$samples$batch)))
  counts[2, 3] <- NA
  expect_identical(is.na(quietly(counts, cells$samples$batch)), is.na(counts))
})

test_that("the options reach Python", {
  batch <- bulk$samples$batch
  kept <- batch == "batch1"
  expect_identical(quietly(bulk$values, batch, ref.batch = factor("batch1"))[, kept], bulk$values[, kept])
  embedding <- function(...) quietly(bulk$values, batch, output = "embedding", ...)
  expect_identical(embedding(subset.row = 1:40), embedding(subset.row = rownames(bulk$values)[1:40]))
  expect_false(identical(embedding(subset.row = 1:40), embedding()))
  dose <- seq_len(60) %% 7
  dosed <- bulk$values + rep(dose, each = 80)
  slope <- function(values) unname(coef(lm(colMeans(values) ~ dose))[2])
  expect_lt(abs(slope(quietly(dosed, batch, remove = dose))), 0.15)
  expect_gt(slope(suppressWarnings(quietly(dosed, batch, protect = dose))), 0.9)
  small <- list(iterations = 2, code.size = 3)
  expect_identical(dim(quietly(bulk$values, batch, method = "paper", paper = small, output = "embedding")), c(60L, 3L))
})

test_that("mistakes are R conditions in R's words", {
  batch <- bulk$samples$batch
  refused <- function(pattern, ...) expect_error(quietly(...), pattern, class = "confounded_error")
  refused("59 values for 60", bulk$values, batch[-1])
  refused("transpose", t(bulk$values), batch)
  refused("missing for 1 of 60", bulk$values, batch, protect = replace(bulk$samples$label, 1, NA))
  refused("no sample column 'batch'", bulk$values)
  refused("`subset.row` needs", bulk$values, batch, subset.row = logical(80))
  refused("`subset.row` must", bulk$values, batch, subset.row = "absent")
  refused("Did you mean 'iterations'", bulk$values, batch, method = "paper", paper = list(iteration = 1))
  refused("set them to NA ", replace(bulk$values, 1, -Inf), batch)
  expect_warning(quietly(bulk$values, replace(batch, 1, "lone")), "one sample", class = "confounded_warning")
  expect_message(confounded(bulk$values, batch), "of their variance", class = "confounded_message")
})

test_that("loading the package doesn't start Python", {
  code <- "library(confounded); cat(reticulate::py_available())"
  expect_identical(system2(file.path(R.home("bin"), "Rscript"), c("-e", shQuote(code)), stdout = TRUE), "FALSE")
})
