# Values and words on their way to Python and back. A vector crosses as an array, so that length one is no scalar.

.abort <- function(...) rlang::abort(paste0(...), "confounded_error", call = NULL)

.rNames <- c(
  reference = "ref.batch", mask_var = "subset.row", layer = "assay.type", save_model = "save.model",
  batch_key = "batch", label_key = "label", stratify_key = "stratify", n_folds = "folds", n_repeats = "repeats",
  random_state = "seed"
)
.rPhrases <- c(
  "obs column" = "column", "Call adapt" = "Call adaptModel()", "Call transform" = "Call predict()",
  "pp.combat" = "sva::ComBat()", "to NaN" = "to NA", "as NaN" = "as NA", "X lacks" = "The data lacks",
  "and X has" = "and the data has", "To stream it to a file, give pp.confounded `out`. Or ask" = "Ask"
)

.inRWords <- function(text) {
  found <- gregexpr("(?<=`)[a-z_]+=?(?=`)", text, perl = TRUE)
  regmatches(text, found) <- lapply(regmatches(text, found), function(names) {
    names <- sub("=", "", names, fixed = TRUE)
    unname(ifelse(names %in% names(.rNames), .rNames[names], chartr("_", ".", names)))
  })
  for (phrase in names(.rPhrases)) text <- gsub(phrase, .rPhrases[[phrase]], text, fixed = TRUE)
  text
}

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
    if (is.numeric(column)) {
      return(array(as.double(column)))
    }
    text <- enc2utf8(as.character(column))
    levels <- unique(text[!is.na(text)])
    list(codes = array(match(text, levels, nomatch = 0L) - 1L), levels = as.list(levels))
  })
}

.dataToPython <- function(values, columns, corrected = list(), embeddings = list()) {
  list(
    values = .matrixToPython(values), genes = as.list(rownames(values)), columns = .columnsToPython(columns),
    corrected = lapply(corrected, .matrixToPython), embeddings = lapply(embeddings, as.matrix)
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

.seed <- function(seed) if (is.null(seed)) sample.int(2^30, 1) else .whole(seed, "seed")

.path <- function(path) if (!is.null(path)) path.expand(path)
