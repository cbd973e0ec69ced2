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
  expect_equal(fixed[["confounded"]]@counts, quietly(cells$values[, some], cells$samples$batch[some]))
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
