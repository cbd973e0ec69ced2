# Take expression and sample columns out of each supported class, and put results in.

.seuratLayer <- function(x, layer, assay = NULL) {
  assay <- x[[if (is.null(assay)) SeuratObject::DefaultAssay(x) else assay]]
  # Seurat 5 keeps a layer in one piece per batch, after merge() or split().
  if (methods::is(assay, "Assay5")) assay <- getExportedValue("SeuratObject", "JoinLayers")(assay, layers = layer)
  argument <- if (utils::packageVersion("SeuratObject") >= "4.9") "layer" else "slot"
  values <- suppressWarnings(do.call(SeuratObject::GetAssayData, stats::setNames(list(assay, layer), c("", argument))))
  if (!length(values)) {
    .abort("The layer '", layer, "' is empty. Run NormalizeData(), or use `assay.type = \"counts\"`.")
  }
  values
}

.assayNames <- function(x) {
  if (methods::is(x, "SummarizedExperiment")) {
    SummarizedExperiment::assayNames(x)
  } else if (methods::is(x, "ExpressionSet")) {
    Biobase::assayDataElementNames(x)
  } else if (methods::is(x, "Seurat")) {
    c("data", "counts", "scale.data", SeuratObject::Assays(x))
  }
}

.assay <- function(x, name) {
  if (methods::is(x, "SummarizedExperiment")) {
    if (is.null(name)) name <- if ("logcounts" %in% .assayNames(x)) "logcounts" else 1
    SummarizedExperiment::assay(x, name)
  } else if (methods::is(x, "ExpressionSet")) {
    Biobase::assayDataElement(x, if (is.null(name)) "exprs" else name)
  } else if (isTRUE(name %in% SeuratObject::Assays(x))) {
    .seuratLayer(x, if (identical(x@misc[[name]]$params$scale, "counts")) "counts" else "data", name)
  } else {
    .seuratLayer(x, if (is.null(name)) "data" else name)
  }
}

.hasAssays <- function(x) methods::is(x, "Seurat") || methods::is(x, "SummarizedExperiment")

.isContainer <- function(x) {
  any(vapply(c("SummarizedExperiment", "ExpressionSet", "Seurat"), function(class) methods::is(x, class), TRUE))
}

# edgeR's and limma's classes are lists. These are their elements for the values and for the sample columns.
.listSlots <- function(x) {
  if (inherits(x, "DGEList")) c("counts", "samples") else if (inherits(x, c("EList", "EListRaw"))) c("E", "targets")
}

.sampleColumnsOf <- function(x) vapply(x, is.numeric, TRUE)

.values <- function(x, assay.type = NULL) {
  if (is.character(assay.type) && !all(assay.type %in% .assayNames(x))) {
    .abort("There is no assay '", assay.type, "'. There is: ", toString(c(.assayNames(x), "none"[!.isContainer(x)])))
  }
  values <- if (.isContainer(x)) .assay(x, assay.type) else if (length(.listSlots(x))) x[[.listSlots(x)[1]]] else x
  if (is.data.frame(values)) values <- as.matrix(values[.sampleColumnsOf(values)])
  if (length(dim(values)) != 2 || any(dim(values) == 0)) {
    .abort("`x` must hold numbers, with genes in rows and samples in columns.")
  }
  if (methods::is(values, "DelayedMatrix") && methods::is(x, "SingleCellExperiment")) {
    values <- methods::as(values, "dgCMatrix")
  }
  values
}

# A container knows its samples without any assay.
.samplesOf <- function(x, assay.type = NULL) {
  if (.isContainer(x) && is.null(assay.type)) {
    return(matrix(0, 0, ncol(x), dimnames = list(NULL, colnames(x))))
  }
  .values(x, assay.type)
}

# A Seurat 5 assay may hold fewer cells than its object, or hold them in another order.
.sampleTable <- function(x, values = NULL) {
  if (methods::is(x, "SummarizedExperiment")) {
    as.list(SummarizedExperiment::colData(x))
  } else if (methods::is(x, "ExpressionSet")) {
    as.list(Biobase::pData(x))
  } else if (methods::is(x, "Seurat")) {
    as.list(if (is.null(values)) x[[]] else x[[]][colnames(values), , drop = FALSE])
  } else if (length(.listSlots(x))) {
    as.list(x[[.listSlots(x)[2]]])
  }
}

.embedding <- function(x, name) {
  known <- if (methods::is(x, "SingleCellExperiment")) {
    as.list(SingleCellExperiment::reducedDims(x))
  } else if (methods::is(x, "Seurat")) {
    lapply(x@reductions, SeuratObject::Embeddings)
  }
  if (!name %in% names(known)) .abort("There is no reduced dimension '", name, "'. There is: ", toString(names(known)))
  known[[name]]
}

# Seurat takes `data` for logs, so counts get theirs as NormalizeData() would make them.
.seuratAssay <- function(values, scale) {
  if (scale != "counts") {
    return(SeuratObject::CreateAssayObject(data = values))
  }
  assay <- SeuratObject::CreateAssayObject(counts = values)
  logs <- log1p(assay@counts %*% Matrix::Diagonal(x = 1e4 / pmax(Matrix::colSums(assay@counts), 1)))
  dimnames(logs) <- dimnames(assay@counts)
  assay@data <- logs
  assay
}

# What edgeR worked out from the old counts would put the batch effect back. The `sizes` that were used hold.
.withCounts <- function(x, counts, sizes) {
  was_normalised <- any(x$samples$norm.factors != 1) || !is.null(x$offset)
  stale <- intersect(names(x), c("offset", "AveLogCPM", "pseudo.counts", grep("dispersion", names(x), value = TRUE)))
  if (length(stale)) {
    rlang::inform(paste0("Dropped ", toString(stale), ", which fitted the old counts."), "confounded_message")
  }
  for (name in stale) x[[name]] <- NULL
  x$counts <- counts
  x$samples$lib.size <- colSums(counts)
  x$samples$norm.factors <- 1
  if (!is.null(sizes)) {
    ratios <- sizes / x$samples$lib.size
    x$samples$norm.factors <- ratios / exp(mean(log(ratios)))
  }
  if (was_normalised && is.null(sizes)) edgeR::calcNormFactors(x) else x
}

.withSampleColumns <- function(x, columns, ids) {
  for (name in names(columns)) {
    x[[name]] <- if (methods::is(x, "Seurat")) columns[[name]][match(rownames(x[[]]), ids)] else columns[[name]]
  }
  x
}

.storeInSeurat <- function(x, name, values, embedding, record) {
  key <- gsub("[^[:alnum:]]", "", name)
  if (!is.null(values)) {
    # Seurat 5 warns of an assay without counts, or with fewer cells.
    suppressWarnings(x[[name]] <- .seuratAssay(values, record$params$scale))
  }
  colnames(embedding) <- paste0(key, "dim_", seq_len(ncol(embedding)))
  # An assay and a reduction can't share a name.
  x[[paste0(name, ".dims")]] <- SeuratObject::CreateDimReducObject(
    embedding,
    key = paste0(key, "dim_"), assay = SeuratObject::DefaultAssay(x)
  )
  x@misc[[name]] <- record
  x
}

# `x` with each sample's support and each gene's change, where it has a place for them.
.annotate <- function(x, name, result, ids) {
  if (.hasAssays(x)) {
    names(result$samples)[names(result$samples) == "confounded_support"] <- paste0(name, "_support")
    x <- .withSampleColumns(x, result$samples, ids)
  }
  if (methods::is(x, "SummarizedExperiment")) {
    for (column in names(result$genes)) {
      own <- paste0(name, substring(column, nchar("confounded_")))
      SummarizedExperiment::rowData(x)[[own]] <- result$genes[[column]]
    }
  }
  x
}

# `x` with a result from Python, whose input was `like`.
.store <- function(x, like, name, result, design = NULL) {
  values <- if (!is.null(result$values)) .matrixFromPython(result$values, like)
  embedding <- result$embedding
  rownames(embedding) <- colnames(like)
  x <- .annotate(x, name, result, colnames(like))
  if (methods::is(x, "Seurat")) {
    return(.storeInSeurat(x, name, values, embedding, result$record))
  }
  if (methods::is(x, "SingleCellExperiment")) {
    SingleCellExperiment::reducedDim(x, name) <- embedding
  } else if (is.null(values)) {
    return(embedding)
  }
  if (methods::is(x, "SummarizedExperiment")) {
    if (!is.null(values)) SummarizedExperiment::assay(x, name) <- values
    S4Vectors::metadata(x)[[name]] <- result$record
  } else if (methods::is(x, "ExpressionSet")) {
    x <- Biobase::assayDataElementReplace(x, name, values)
  } else if (inherits(x, "DGEList")) {
    x <- .withCounts(x, values, design$columns[[c(unlist(design$names$size.factors), "")[1]]])
  } else if (length(.listSlots(x))) {
    x[[.listSlots(x)[1]]] <- values
  } else if (is.data.frame(x)) {
    x[.sampleColumnsOf(x)] <- as.data.frame(values)
  } else {
    x <- values
  }
  x
}
