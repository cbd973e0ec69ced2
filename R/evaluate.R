.named <- function(given, role, fetch) {
  if (is.character(given)) {
    return(lapply(stats::setNames(nm = given), fetch))
  }
  if (!is.null(dim(given))) given <- stats::setNames(list(given), role)
  if (length(given) && !rlang::is_named(given)) .abort("`", role, "` must be names, or a named list of matrices.")
  as.list(given)
}

.corrected <- function(x, values, corrected) {
  if (is.null(corrected)) corrected <- intersect("confounded", as.character(.assayNames(x)))
  corrected <- lapply(.named(corrected, "corrected", function(name) .values(x, name)), .values)
  for (name in names(corrected)) {
    places <- .placesOf(colnames(corrected[[name]]), values, name)
    if (!is.null(places)) corrected[[name]] <- corrected[[name]][, places, drop = FALSE]
    ids <- unname(dimnames(corrected[[name]]))
    same <- is.null(unlist(ids)) || identical(ids, unname(dimnames(values)))
    if (!same || !identical(dim(corrected[[name]]), dim(values))) {
      .abort("'", name, "' must have the samples of `x`, and its genes in their order.")
    }
  }
  corrected
}

.pointsOf <- function(points, values, name) {
  places <- .placesOf(rownames(points), values, name)
  if (!is.null(places)) points <- points[places, , drop = FALSE]
  if (nrow(points) != ncol(values)) .abort("'", name, "' has ", nrow(points), " rows for ", ncol(values), " samples.")
  points
}

# The arguments that the evaluations share, as Python takes them.
.evaluation <- function(x, batch, label, corrected, embeddings, assay.type, seed, protect = NULL) {
  values <- .values(x, assay.type)
  design <- .design(x, values, batch = batch, label = label, protect = protect)
  corrected <- .corrected(x, values, corrected)
  embeddings <- .named(embeddings, "embeddings", function(name) .embedding(x, name))
  for (name in names(embeddings)) embeddings[[name]] <- .pointsOf(embeddings[[name]], values, name)
  names(embeddings) <- paste0(names(embeddings), ifelse(names(embeddings) %in% names(corrected), ".dims", ""))
  shared <- list(
    data = .dataToPython(values, design$columns, corrected, embeddings, .source(x, assay.type)),
    batch_key = design$names$batch, label_key = .single(design$names$label, "label"), random_state = .seed(seed)
  )
  c(shared, if (!is.null(protect)) list(protect = design$names$protect))
}

#' Show whether a correction worked
#'
#' `evaluateCorrection()` scores corrections that you have. `compareCorrections()` also runs `methods`, and
#' `writeReport()` puts that comparison in one HTML page, with a verdict and plots. Scores are taken on at most 2,000
#' samples.
#'
#' @inheritParams confounded
#' @param label A biological grouping, given as `batch` is. Without one, a difference in composition counts as leak.
#' @param corrected Names of assays of `x`, or a named list of matrices. The default is the assay `confounded`, if any.
#' @param embeddings Names of reduced dimensions of `x`, or a named list of samples x dimensions matrices.
#' @param methods Of `"confounded"`, `"hide"`, `"paper"`, `"combat"`, `"combat_seq"`, `"limma"`, `"sva"`,
#'   `"scale_batches"`, `"mmd_resnet"` and `"harmony"`. One that has the name of an entry of `corrected` is not run
#'   again.
#' @param path The page to write.
#' @return A data frame with a row for the input and for each correction. `forest_leak` and `neighbour_leak` run from 0,
#'   where the batch is hidden, to 1. `transfer` is the accuracy of labels carried between batches, and `detail` the
#'   correlation with the input within batch and label. The classifiers' accuracies stand beside their chance levels.
#'   `writeReport()` returns it invisibly, with the attributes `verdict` and `p_value`.
#' @examples
#' data <- simulateBatches(60, 100)
#' compareCorrections(data$values, data$samples$batch, data$samples$label, methods = "confounded")
#' @export
evaluateCorrection <- function(x, batch = "batch", label = NULL, corrected = NULL, embeddings = NULL,
                               assay.type = NULL, seed = NULL) {
  do.call(.call, c("evaluate", .evaluation(x, batch, label, corrected, embeddings, assay.type, seed)))
}

#' @rdname evaluateCorrection
#' @export
compareCorrections <- function(x, batch = "batch", label = NULL, methods = c("confounded", "combat", "scale_batches"),
                               protect = NULL, corrected = NULL, embeddings = NULL, assay.type = NULL, seed = NULL) {
  shared <- .evaluation(x, batch, label, corrected, embeddings, assay.type, seed, protect)
  do.call(.call, c("compare", shared, list(methods = as.list(methods))))
}

#' @rdname evaluateCorrection
#' @export
writeReport <- function(x, batch = "batch", label = NULL, path = "report.html",
                        methods = c("confounded", "combat", "scale_batches"), protect = NULL, corrected = NULL,
                        embeddings = NULL, assay.type = NULL, seed = NULL, kind = "auto") {
  shared <- .evaluation(x, batch, label, corrected, embeddings, assay.type, seed, protect)
  result <- do.call(.call, c("report", shared, list(methods = as.list(methods), path = .path(path), kind = kind)))
  invisible(structure(result$table, verdict = result$verdict, p_value = result$p_value))
}

#' Check how confounded batch and biology are
#'
#' @inheritParams evaluateCorrection
#' @param label A biological grouping, given as `batch` is.
#' @return A data frame of `batch`, `label` and `samples`, with the attributes `cramers_v`, `verdict` and `advice`.
#'   The advice is also given as a message.
#' @examples
#' data <- simulateBatches(60, 100)
#' xtabs(samples ~ ., checkDesign(data$values, data$samples$batch, data$samples$label))
#' @export
checkDesign <- function(x, batch = "batch", label = "label", assay.type = NULL) {
  values <- .samplesOf(x, assay.type)
  design <- .design(x, values, batch = batch, label = label)
  check <- .call("design",
    columns = .columnsToPython(design$columns), batch_key = design$names$batch,
    label_key = .single(design$names$label, "label")
  )
  rlang::inform(check$advice, "confounded_message")
  structure(check$table, cramers_v = check$cramers_v, verdict = check$verdict, advice = check$advice)
}
