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
#' Give the raw values. The design follows from the data, and a message states it. A batch or subject that holds
#' several conditions is a covariate. If each holds one condition, they are the replicates, and their samples are summed
#' or averaged. Counts get a negative binomial model, and other values limma's moderated t-test.
#'
#' @inheritParams confounded
#' @param condition The column to test, given as `batch` is: groups, or a continuous covariate.
#' @param covariates Further columns to adjust for, such as age, or the result of [findFactors()].
#' @param sample For cells: the column of their donor or sample. A donor with cells in both conditions is paired.
#' @param groupby A column, such as the cell type, in each of whose groups to test.
#' @param contrast The tested group, and its reference. With two groups, the default tests the second level against the
#'   first.
#' @param subject The column of the subject, where some gave several samples.
#' @param assay.type The assay to use. The default is `counts` if there is one.
#' @return A data frame with a row per gene, and per `group` if there are any: `gene`, `log2_fold_change`, `statistic`,
#'   `p_value` and `q_value`. Its attribute `design` states the design.
#' @examples
#' data <- simulateBatches(40, 100)
#' head(testDifferential(data$values, data$samples$label == "type0", data$samples$batch))
#' @export
testDifferential <- function(x, condition, batch = NULL, covariates = NULL, sample = NULL, groupby = NULL,
                             contrast = NULL, subject = NULL, scale = "auto", assay.type = NULL) {
  .checkRaw(x, assay.type)
  values <- .values(x, .countsIfAny(x, assay.type))
  design <- .design(
    x, values,
    condition = condition, batch = batch, covariates = covariates, sample = sample, groupby = groupby, subject = subject
  )
  tested <- .single(design$names$condition, "condition")
  groups <- levels(droplevels(as.factor(design$columns[[tested]])))
  if (is.null(contrast) && length(groups) == 2) contrast <- rev(groups)
  result <- .call("differential",
    data = .dataToPython(values, design$columns), condition = tested, batch_key = design$names$batch,
    covariates = design$names$covariates, sample_key = .single(design$names$sample, "sample"),
    groupby = .single(design$names$groupby, "groupby"), subject_key = .single(design$names$subject, "subject"),
    contrast = if (length(contrast)) as.list(as.character(contrast)), scale = scale
  )
  structure(result$table, design = result$design)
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
                        assay.type = NULL) {
  values <- .values(x, .countsIfAny(x, assay.type))
  design <- .design(x, values, protect = protect, batch = batch)
  others <- .otherColumns(x, values, design)
  result <- .call("factors",
    data = .dataToPython(values, c(design$columns, others[!grepl("^factor_[0-9]+$", names(others))])),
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
