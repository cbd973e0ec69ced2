.checkRaw <- function(x, assay.type) {
  is_stored <- .hasAssays(x)
  name <- if (is.null(assay.type) && methods::is(x, "Seurat")) SeuratObject::DefaultAssay(x) else assay.type
  if (is_stored && is.character(name) && !is.null(.record(x, name)$package_version)) {
    .abort(
      "These are the corrected values of '", name, "'. A test would take the batch effect as known, and give too ",
      "many hits. Give the raw values, with `batch`."
    )
  }
}

.countsIfAny <- function(x, assay.type) {
  if (is.null(assay.type) && "counts" %in% .assayNames(x)) "counts" else assay.type
}

#' Test each gene for a difference between conditions
#'
#' Give the raw values. One mixed model serves any design: subjects, specimens that were run more than once, and batches
#' are random effects. Counts get precision weights, as in voom. With one variance, the statistics are limma's. A
#' container's size factors count, and so do an `EList`'s weights.
#'
#' `testAbundance()` tests each cell type for a change in number, by the same model. Most types are taken to be
#' unchanged, and each is compared with those.
#'
#' @inheritParams confounded
#' @param condition The column to test, given as `batch` is: groups, or a continuous covariate. Three or more groups
#'   get one F-test. Two columns, or `"group:sex"`, test their interaction. A sample without a value is left out.
#' @param covariates Further columns to adjust for, such as age or the result of [findFactors()], or a formula.
#' @param sample For cells: the column of their donor or sample. A donor with cells in both conditions is paired.
#' @param groupby A column, such as the cell type, in each of whose groups to test.
#' @param contrast The tested group, and its reference. With two groups, the default tests the second level against the
#'   first.
#' @param subject The column of the subject, where some gave several samples.
#' @param assay.type The assay to use. The default is `counts` if there is one.
#' @return A data frame with a row per gene, and per `group` if there are any: `gene`, `log2_fold_change`, `statistic`,
#'   `p_value`, `q_value`, `standard_error`, `mean_expression`, and the subjects in `n_tested` and `n_reference`. Its
#'   attribute `design` states the design. `testAbundance()` has a row per `group`, with its `mean_share`.
#' @examples
#' data <- simulateBatches(40, 100)
#' head(testDifferential(data$values, data$samples$label == "type0", data$samples$batch))
#' @export
testDifferential <- function(x, condition, batch = NULL, covariates = NULL, sample = NULL, groupby = NULL,
                             contrast = NULL, subject = NULL, scale = "auto", assay.type = NULL, kind = "auto",
                             size.factors = NULL) {
  .checkRaw(x, assay.type)
  assay.type <- .countsIfAny(x, assay.type)
  values <- .values(x, assay.type)
  test <- .test(
    x, values, condition, contrast,
    batch = batch, covariates = covariates, sample = sample, groupby = groupby, subject = subject,
    size.factors = .sizeFactors(x, values, assay.type, size.factors)
  )
  weights <- if (inherits(x, "EList") && length(x$weights)) list(weights = limma::asMatrixWeights(x$weights, dim(x)))
  source <- c(.source(x, assay.type), if (length(weights)) list(weights = TRUE))
  own <- list(
    data = .dataToPython(values, test$columns, weights, source = source), scale = scale, kind = kind,
    size_factors = .single(test$names$size.factors, "size.factors")
  )
  result <- do.call(.call, c("differential", own, test$options))
  structure(result$table, design = result$design)
}

#' @rdname testDifferential
#' @export
testAbundance <- function(x, condition, groupby, sample, batch = NULL, covariates = NULL, subject = NULL,
                          contrast = NULL) {
  test <- .test(
    x, .samplesOf(x), condition, contrast,
    batch = batch, covariates = covariates, sample = sample, groupby = groupby, subject = subject
  )
  result <- do.call(.call, c("abundance", list(columns = .columnsToPython(test$columns)), test$options))
  structure(result$table, design = result$design)
}

# The columns of a test, and its options as Python takes them.
.test <- function(x, values, condition, contrast, ...) {
  if (rlang::is_string(condition) && !condition %in% names(.sampleTable(x))) condition <- strsplit(condition, ":")[[1]]
  design <- .design(x, values, condition = condition, ...)
  keys <- design$names
  c(design, list(options = list(
    condition = paste(keys$condition, collapse = ":"), batch_key = keys$batch, covariates = keys$covariates,
    sample_key = .single(keys$sample, "sample"), subject_key = .single(keys$subject, "subject"),
    groupby = .single(keys$groupby, "groupby"), contrast = if (length(contrast)) as.list(as.character(contrast))
  )))
}

#' Find unknown batches
#'
#' Finds factors in bulk samples, beyond the known batches and what is protected. They go into `remove` of
#' [confounded()], into `covariates` of [testDifferential()], or into the design of limma, edgeR or DESeq2.
#'
#' @inheritParams confounded
#' @param batch Known batches, if there are any.
#' @param n How many factors. The default takes those that stand out from noise, which may be none.
#' @param control.genes Genes that the protected columns don't affect: names, positions or a logical for each row.
#' @param assay.type The assay to use. The default is `counts` if there is one.
#' @return A data frame with a row per sample and a column per factor. Its attribute `follows` has the sample columns
#'   that each one follows.
#' @examples
#' data <- simulateBatches(40, 100)
#' factors <- findFactors(data$values, protect = data$samples$label)
#' design <- model.matrix(~., cbind(data$samples["label"], factors))
#' @export
findFactors <- function(x, protect = NULL, batch = NULL, n = NULL, control.genes = NULL, scale = "auto",
                        assay.type = NULL, kind = "auto", size.factors = NULL) {
  assay.type <- .countsIfAny(x, assay.type)
  values <- .values(x, assay.type)
  sizes <- .sizeFactors(x, values, assay.type, size.factors)
  design <- .design(x, values, protect = protect, batch = batch, size.factors = sizes)
  others <- .otherColumns(x, values, design)
  columns <- c(design$columns, others[!grepl("^factor_[0-9]+$", names(others))])
  result <- .call("factors",
    data = .dataToPython(values, columns, source = .source(x, assay.type)), kind = kind,
    size_factors = .single(design$names$size.factors, "size.factors"),
    protect = design$names$protect, batch_key = design$names$batch, n = .wholeOrNull(n, "n"),
    control_genes = .geneMask(control.genes, values, "control.genes"), scale = scale
  )
  scores <- list2DF(as.list(result$scores), ncol(values))
  if (!anyDuplicated(colnames(values))) rownames(scores) <- colnames(values)
  structure(scores, follows = result$follows)
}

.byGroup <- function(plot, table) {
  if ("group" %in% names(table)) plot <- plot + ggplot2::facet_wrap("group", scales = "free_y")
  plot + ggplot2::theme_bw()
}

#' Draw the result of a test
#'
#' `plotVolcano()` draws each gene's p-value against its fold change. `plotPValues()` draws a histogram of the p-values,
#' which is flat for a sound test, with a peak at zero for true hits.
#'
#' @param table What [testDifferential()] returned.
#' @param fdr The false discovery rate at which hits are coloured.
#' @return A ggplot.
#' @examples
#' data <- simulateBatches(40, 100)
#' plotVolcano(testDifferential(data$values, data$samples$label == "type0", data$samples$batch))
#' @export
plotVolcano <- function(table, fdr = 0.05) {
  table <- table[!is.na(table$p_value), ]
  mapping <- ggplot2::aes(.data$log2_fold_change, -log10(pmax(.data$p_value, 1e-300)), colour = .data$q_value < fdr)
  plot <- ggplot2::ggplot(table, mapping) +
    ggplot2::geom_point(size = 0.8) +
    ggplot2::scale_colour_manual(values = c("FALSE" = "grey70", "TRUE" = .palette[3])) +
    ggplot2::labs(x = "log2 fold change", y = "-log10 p", colour = "Hit")
  .byGroup(plot, table)
}

#' @rdname plotVolcano
#' @export
plotPValues <- function(table) {
  plot <- ggplot2::ggplot(table[!is.na(table$p_value), ], ggplot2::aes(.data$p_value)) +
    ggplot2::geom_histogram(breaks = seq(0, 1, 0.05), fill = .palette[1]) +
    ggplot2::labs(x = "p-value", y = "Genes")
  .byGroup(plot, table)
}

#' Draw each sample's share of each cell type
#'
#' @inheritParams testDifferential
#' @param groupby The column of the cell type.
#' @return A ggplot.
#' @examples
#' data <- simulateBatches(300, 20, batches = 6)
#' plotAbundance(data$values, data$samples$batch < "batch3", data$samples$label, data$samples$batch)
#' @export
plotAbundance <- function(x, condition, groupby, sample) {
  test <- .test(x, .samplesOf(x), condition, NULL, sample = sample, groupby = groupby)
  keys <- test$columns[unlist(test$names$condition)]
  is_dose <- length(keys) == 1 && is.numeric(keys[[1]]) && length(unique(keys[[1]])) > 2
  cells <- c(list(interaction(keys, sep = ", ")), test$columns[unlist(test$names[c("sample", "groupby")])])
  shares <- as.data.frame(100 * proportions(table(stats::setNames(cells, c("condition", "sample", "group"))), 1:2))
  if (is_dose) shares$condition <- as.numeric(as.character(shares$condition))
  plot <- ggplot2::ggplot(shares[!is.nan(shares$Freq), ], ggplot2::aes(.data$condition, .data$Freq)) +
    ggplot2::geom_point(colour = .palette[1], position = ggplot2::position_jitter(0.15 * !is_dose, 0, seed = 0)) +
    ggplot2::labs(x = if (is_dose) names(keys), y = "% of a sample's cells")
  if (!is_dose) plot <- plot + ggplot2::stat_summary(fun = stats::median, geom = "point", shape = 95, size = 10)
  .byGroup(plot, shares)
}
