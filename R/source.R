# What a container says of its values: what a column is, their scale, and each sample's size.

# Each class's kind of sample, and the scale of its main values or of those called `logcounts` or `data`.
.classes <- list(
  Seurat = c("cells", "log1p"), SingleCellExperiment = c("cells", "log2"), DESeqDataSet = c("bulk", "auto"),
  DESeqTransform = c("bulk", "log2"), DGEList = c("bulk", "counts"), EList = c("bulk", "log2"),
  EListRaw = c("bulk", "linear"), ExpressionSet = c("bulk", "auto"), SummarizedExperiment = c("auto", "log2")
)

.assayName <- function(x, assay.type) {
  names <- .assayNames(x)
  if (is.numeric(assay.type)) names[assay.type] else assay.type %||% c(intersect("logcounts", names), names)[1]
}

.source <- function(x, assay.type) {
  class <- Find(function(class) inherits(x, class) || methods::is(x, class), names(.classes))
  if (is.null(class)) {
    return(NULL)
  }
  assay <- c(.assayName(x, assay.type), "data")[1]
  scale <- if (assay %in% "counts") "counts" else if (assay %in% c("logcounts", "data")) .classes[[class]][2]
  list(name = paste("of the class", class), kind = .classes[[class]][1], scale = scale %||% "auto")
}

# A container's own come as effective library sizes, so that those of any class suit one model.
.sizeFactors <- function(x, values, assay.type, given = NULL) {
  if (!is.null(given) || !identical(.source(x, assay.type)$scale, "counts")) {
    return(if (!isFALSE(given)) given)
  }
  table <- .sampleTable(x, values)
  totals <- Matrix::colSums(values, na.rm = TRUE)
  factors <- table[["sizeFactor"]]
  if (inherits(x, "DGEList") && any(table$norm.factors != 1, abs(table$lib.size - totals) > 1e-6 * totals)) {
    factors <- table$lib.size * table$norm.factors
  }
  if ("normalizationFactors" %in% .assayNames(x)) factors <- exp(colMeans(log(.assay(x, "normalizationFactors"))))
  if (!is.null(factors)) list(size.factors = unname(factors * stats::median(totals / factors)))
}

.variableFeatures <- function(x, values) {
  features <- if (methods::is(x, "Seurat")) intersect(SeuratObject::VariableFeatures(x), rownames(values))
  if (length(features)) features
}
