# What Python needs of a corrected container: what the correction `name` added.
.mapped <- function(x, name, assay.type, columns = list()) {
  seurat <- methods::is(x, "Seurat")
  if (!seurat && !methods::is(x, "SingleCellExperiment")) {
    .abort("Labels are transferred between SingleCellExperiment or Seurat objects, which can hold the embedding.")
  }
  values <- .values(x, assay.type)
  points <- .embedding(x, if (seurat) paste0(name, ".dims") else name)
  columns$confounded_support <- .sampleTable(x, values)[[paste0(name, "_support")]]
  .dataToPython(values[1, , drop = FALSE], columns, embeddings = list(X_confounded = .pointsOf(points, values, name)))
}

.record <- function(x, name) if (methods::is(x, "Seurat")) x@misc[[name]] else S4Vectors::metadata(x)[[name]]

.checkUnprotected <- function(x, assay.type, labels) {
  if (is.null(assay.type) || !.hasAssays(x)) {
    return()
  }
  columns <- .call("columns", terms = as.list(.record(x, assay.type)$params$protect))
  for (label in intersect(unlist(labels), unlist(columns))) {
    .abort(
      "The assay '", assay.type, "' was corrected with '", label, "' protected, which writes the label into the ",
      "values. Study the raw ones, with `correct`."
    )
  }
}

# Records of earlier releases name no space.
.checkSpace <- function(query, reference) {
  spaces <- list(query$diagnostics$space, reference$diagnostics$space)
  shared <- if (is.null(query) || is.null(reference) || is.null(unlist(spaces))) {
    is.null(query) || !is.null(query$params$model) || identical(query$diagnostics, reference$diagnostics)
  } else {
    identical(spaces[[1]], spaces[[2]])
  }
  if (!shared) {
    .abort(
      "The query doesn't lie in the reference's space. Map it with confounded(query, model = ...), onto the model ",
      "that was saved from this very fit of the reference."
    )
  }
}

#' Carry labels from a reference to mapped samples
#'
#' Each sample of `query` is labelled from those of `reference`, as by a model that was saved with labels.
#'
#' @inheritParams confounded
#' @param query A `SingleCellExperiment` or `Seurat` object that `confounded(query, model = ...)` mapped.
#' @param reference The corrected object that the model was fitted on.
#' @param label The name of the reference's sample column that holds the labels.
#' @param name The name that both corrections are stored under.
#' @return `query`, with the columns `<label>_predicted` and `<label>_confidence`. The confidence is the chance that
#'   the label is right. It is low for a type that the reference lacks, too.
#' @examples
#' data <- simulateBatches(90, 100, batches = 3)
#' cells <- SingleCellExperiment::SingleCellExperiment(list(logcounts = data$values), colData = data$samples)
#' reference <- confounded(cells[, cells$batch != "batch2"], save.model = path <- tempfile())
#' query <- transferLabels(confounded(cells[, cells$batch == "batch2"], model = path), reference, "label")
#' table(query$label, query$label_predicted)
#' @export
transferLabels <- function(query, reference, label = "label", name = "confounded", assay.type = NULL) {
  mapped <- .mapped(query, name, assay.type)
  record <- .record(reference, name)
  .checkSpace(.record(query, name), record)
  values <- .values(reference, assay.type)
  columns <- .columns(reference, values, label, "label")
  table <- .sampleTable(reference, values)
  batch <- table[intersect(unlist(record$params$batch_key), names(table))]
  result <- .call("transfer",
    query = mapped, reference = .mapped(reference, name, assay.type, c(columns, batch)),
    label_key = .single(names(columns), "label"), batch_key = as.list(names(batch))
  )
  .withSampleColumns(query, result, unlist(mapped$samples))
}
