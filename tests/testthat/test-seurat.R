object <- SeuratObject::CreateSeuratObject(cells$values, meta.data = cells$samples)

test_that("corrected counts are stored as counts, with logs beside them", {
  fixed <- quietly(object, assay.type = "counts")
  counts <- fixed[["confounded"]]@counts
  expect_equal(counts, quietly(cells$values, cells$samples$batch))
  expect_equal(unname(Matrix::colSums(expm1(fixed[["confounded"]]@data))), rep(1e4, 120))
  expect_true(methods::validObject(fixed))
  expect_identical(dim(subset(fixed, cells = colnames(fixed)[1:9])[["confounded"]]), c(60L, 9L))
  expect_equal(.values(fixed, "confounded"), counts)
})

test_that("an assay with fewer cells than its object gets its own cells' batches", {
  skip_if(utils::packageVersion("SeuratObject") < "5.0.0", "needs Seurat 5")
  some <- seq(1, 120, by = 3)
  some <- sort(c(some, some + 1))
  object[["sketch"]] <- SeuratObject::CreateAssay5Object(cells$values[, some])
  SeuratObject::DefaultAssay(object) <- "sketch"
  fixed <- quietly(object, assay.type = "counts")
  expected <- quietly(cells$values[, some], cells$samples$batch[some], kind = "cells") # as the class says
  expect_equal(fixed[["confounded"]]@counts, expected)
  expect_identical(unname(which(!is.na(fixed$confounded_support))), as.integer(some))
  expect_identical(rownames(SeuratObject::Embeddings(fixed, "confounded.dims")), colnames(object)[some])
  expect_true(methods::validObject(fixed))
})

test_that("variable features define the embedding, and the class says that these are cells", {
  chosen <- rownames(object)[1:40]
  SeuratObject::VariableFeatures(object) <- chosen
  fixed <- quietly(object, assay.type = "counts")
  expected <- quietly(cells$values, cells$samples$batch, subset.row = chosen, output = "embedding")
  expect_equal(SeuratObject::Embeddings(fixed, "confounded.dims"), expected, ignore_attr = TRUE)
  expect_match(fixed@misc$confounded$diagnostics$data, "cells, since the data is of the class Seurat")
})

withComponents <- function(object) {
  logs <- t(as.matrix(log1p(cells$values)))
  pca <- stats::prcomp(logs, rank. = 10)
  dimnames(pca$x) <- list(colnames(object), paste0("PC_", 1:10))
  colnames(pca$rotation) <- colnames(pca$x)
  object[["pca"]] <- SeuratObject::CreateDimReducObject(pca$x, pca$rotation, assay = "RNA", key = "PC_")
  object
}

test_that("RunConfounded takes Harmony's arguments, and gives a reduction with its stdev and loadings", {
  object <- withComponents(object)
  expect_message(
    fixed <- RunConfounded(object, "batch", dims.use = 1:8, theta = 2, verbose = FALSE, seed = 3)[["confounded"]],
    "do nothing here: theta"
  )
  points <- SeuratObject::Embeddings(object, "pca")[, 1:8]
  expected <- quietly(t(points), object$batch, use.dimred = points)
  expect_equal(SeuratObject::Embeddings(fixed), expected, ignore_attr = TRUE)
  gap <- function(x) sum((colMeans(x[object$batch == "batch0", ]) - colMeans(x[object$batch == "batch1", ]))^2)
  expect_lt(gap(expected), 0.5 * gap(points))
  expect_equal(SeuratObject::Stdev(fixed), unname(apply(expected, 2, sd)))
  expect_identical(dim(SeuratObject::Loadings(fixed)), c(60L, 8L))
  expect_error(RunConfounded(object, "batch", reduction = "lsi"), "no reduced dimension 'lsi'")
  guided <- RunConfounded(object, "batch", labels = "label", reduction.save = "guided", verbose = FALSE)
  expect_true("guided" %in% SeuratObject::Reductions(guided))
})

test_that("ConfoundedIntegration takes each layer as a batch", {
  skip_if(utils::packageVersion("SeuratObject") < "5.0.0", "needs Seurat 5")
  object <- withComponents(object)
  expected <- RunConfounded(object, "batch", verbose = FALSE, seed = 3)[["confounded"]]
  expect_error(ConfoundedIntegration(object[["RNA"]], object[["pca"]], "counts"), "First split it by batch")
  assay <- split(object[["RNA"]], f = object$batch)
  fixed <- ConfoundedIntegration(assay, object[["pca"]], SeuratObject::Layers(assay), verbose = FALSE, seed = 3)
  expect_equal(SeuratObject::Embeddings(fixed$confounded), SeuratObject::Embeddings(expected))
})
