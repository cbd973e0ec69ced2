# Most genes halve in the second group, so only the spike-ins, the first 100, show the depth.
set.seed(1)
group <- factor(rep(c("a", "b"), 6))
depth <- exp(rnorm(12, 0, 0.3))
rates <- 2^(rnorm(600, 8, 1) + matrix(rnorm(7200, 0, 0.2), 600) - outer(1:600 > 200, group == "b"))
counts <- matrix(rpois(7200, t(t(rates) * depth)), 600, dimnames = list(paste0("g", 1:600), paste0("s", 1:12)))
design <- model.matrix(~group)
tested <- function(x, ...) {
  table <- suppressMessages(testDifferential(x, group, ...))
  table[match(rownames(counts), table$gene), ]
}

test_that("a DESeqDataSet's size factors give DESeq2's folds", {
  dds <- suppressMessages(DESeq2::DESeqDataSetFromMatrix(counts, data.frame(group), ~group))
  dds <- DESeq2::estimateSizeFactors(dds, controlGenes = 1:100)
  theirs <- DESeq2::results(DESeq2::DESeq(dds, quiet = TRUE, fitType = "mean"))$log2FoldChange
  expect_lt(mean(abs(tested(dds)$log2_fold_change - theirs)), 0.02)
  expect_lt(sum(tested(dds)$q_value[1:200] < 0.05), 15)
  expect_gt(sum(tested(dds, size.factors = FALSE)$q_value[1:200] < 0.05), 150)
  fixed <- suppressMessages(confounded(dds, group, seed = 0))
  logs <- log2(t(SummarizedExperiment::assay(fixed, "confounded")) / DESeq2::sizeFactors(dds))
  expect_lt(abs(mean(logs[group == "a", ]) - mean(logs[group == "b", ])), 0.03)
  expect_match(S4Vectors::metadata(fixed)$confounded$diagnostics$data, "class DESeqDataSet.*size factors")
})

test_that("a DGEList's norm factors give voom's statistics, and hold after a correction", {
  y <- edgeR::DGEList(counts, norm.factors = depth / colSums(counts) / exp(mean(log(depth / colSums(counts)))))
  fit <- limma::eBayes(limma::lmFit(limma::voom(y, design), design))
  expect_equal(tested(y)$statistic, unname(fit$t[, 2]), tolerance = 1e-3)
  sizes <- with(suppressMessages(confounded(y, group, seed = 0))$samples, lib.size * norm.factors)
  expect_equal(sizes / sizes[1], depth / depth[1])
})

test_that("an EList's weights give limma's statistics", {
  voomed <- limma::voom(counts, design)
  voomed$weights[, 1] <- voomed$weights[, 1] / 10
  expect_equal(tested(voomed)$statistic, unname(limma::eBayes(limma::lmFit(voomed, design))$t[, 2]), tolerance = 1e-6)
})

test_that("a SingleCellExperiment holds cells, whose size factors are summed", {
  each <- rep(1:12, each = 10)
  cells <- matrix(rpois(72000, counts[, each] / 10), 600, dimnames = list(rownames(counts), NULL))
  sce <- SingleCellExperiment::SingleCellExperiment(list(counts = cells))
  sce$sizeFactor <- depth[each]
  expect_error(suppressMessages(testDifferential(sce, group[each])), "look like single cells")
  table <- suppressMessages(testDifferential(sce, group[each], sample = each))
  voomed <- limma::voom(t(rowsum(t(cells), each)), design, lib.size = depth * 1e6)
  # Between sums, only the noise of counting differs.
  plain <- limma::lmFit(voomed$E, design)
  counting <- 1 / (t(t(2^stats::fitted(plain)) * depth) + 1) / log(2)^2
  usual <- rowMeans(1 / voomed$weights)
  voomed$weights <- 1 / (usual * (1 + (counting - rowMeans(counting)) / pmax(plain$sigma^2, usual, rowMeans(counting))))
  fit <- limma::eBayes(limma::lmFit(voomed, design))
  expect_equal(table$statistic, unname(fit$t[table$gene, 2]), tolerance = 1e-3)
})

test_that("the numbers of cells are tested and drawn", {
  numbers <- matrix(rpois(72, 60 * 3^outer(1:6 == 1, group == "b")), 6)
  cells <- data.frame(type = rep(row(numbers), numbers), donor = rep(col(numbers), numbers))
  sce <- SingleCellExperiment::SingleCellExperiment(colData = transform(cells, ill = group[donor]))
  table <- suppressMessages(testAbundance(sce, "ill", "type", "donor"))
  expect_identical(table$group[table$q_value < 0.01], "1")
  expect_equal(table$log2_fold_change[1], log2(3), tolerance = 0.15)
  expect_equal(sum(ggplot2::layer_data(plotAbundance(sce, "ill", "type", "donor"))$y), 1200)
  sce$dose <- as.integer(factor(sce$donor)) / 4
  expect_setequal(ggplot2::layer_data(plotAbundance(sce, "dose", "type", "donor"))$x, sce$dose)
  sce$late <- sce$dose %% 1 < 0.5
  expect_length(unique(plotAbundance(sce, "ill:late", "type", "donor")$data$condition), 4)
})
