# Values on their way to Python and back. A vector crosses as an array, so that length one is no scalar.

#' @importFrom rlang %||%
NULL

.abort <- function(...) rlang::abort(paste0(...), "confounded_error", call = NULL)

.matrixToPython <- function(values) {
  if (methods::is(values, "sparseMatrix")) {
    for (class in c("dMatrix", "generalMatrix", "CsparseMatrix")) values <- methods::as(values, class)
    return(list(x = array(values@x), i = array(values@i), p = array(values@p), dim = as.list(dim(values))))
  }
  values <- as.matrix(values)
  if (!is.numeric(values)) .abort("The expression must be numbers, but it is of type ", typeof(values), ".")
  if (anyNA(values)) storage.mode(values) <- "double"
  values
}

.matrixFromPython <- function(values, like) {
  if (is.list(values)) {
    slots <- lapply(values, as.vector)
    shape <- list(Dim = dim(like), Dimnames = list(rownames(like), colnames(like)))
    return(do.call(methods::new, c("dgCMatrix", slots, shape)))
  }
  if (anyNA(values)) values[is.na(values)] <- NA
  dimnames(values) <- dimnames(like)
  values
}

.columnsToPython <- function(columns) {
  lapply(columns, function(column) {
    if (is.numeric(column) || inherits(column, "POSIXct")) {
      return(array(as.double(column)))
    }
    text <- enc2utf8(as.character(column))
    levels <- enc2utf8(levels(droplevels(as.factor(column))))
    list(codes = array(match(text, levels, nomatch = 0L) - 1L), levels = as.list(levels))
  })
}

.dataToPython <- function(values, columns, corrected = list(), embeddings = list(), source = NULL) {
  list(
    values = .matrixToPython(values), genes = as.list(rownames(values)), samples = as.list(colnames(values)),
    columns = .columnsToPython(columns), corrected = lapply(corrected, .matrixToPython),
    embeddings = lapply(embeddings, as.matrix), source = source
  )
}

.fromPython <- function(value) {
  if (!is.list(value)) {
    return(if (length(dim(value)) == 1) as.vector(value) else value)
  }
  if (identical(names(value), "frame")) {
    return(list2DF(lapply(value$frame, function(column) as.vector(unlist(column)))))
  }
  lapply(value, .fromPython)
}

.whole <- function(value, name) {
  if (!is.numeric(value) || length(value) != 1 || is.na(value) || value != round(value)) {
    .abort("`", name, "` must be one whole number.")
  }
  as.integer(value)
}

.wholeOrNull <- function(value, name) if (!is.null(value)) .whole(value, name)

.seed <- function(seed) if (is.null(seed)) sample.int(2^30, 1) else .whole(seed, "seed")

.path <- function(path) if (!is.null(path)) path.expand(path)
