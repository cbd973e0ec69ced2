# Turn the arguments that describe samples into named columns.

# The positions of the samples among `names`, or NULL if those don't name them.
.placesOf <- function(names, values, what) {
  ids <- colnames(values)
  if (identical(names, ids) || anyDuplicated(ids) || !any(ids %in% names)) {
    return(NULL)
  }
  if (!all(ids %in% names) || anyDuplicated(names[names %in% ids])) {
    odd <- c(setdiff(ids, names), names[duplicated(names)])[1]
    .abort("`", what, "` is named after the samples, but lacks or repeats '", odd, "'. Give each sample once.")
  }
  match(ids, names)
}

.perSample <- function(column, name, values) {
  places <- .placesOf(names(column), values, name)
  if (!is.null(places)) column <- column[places]
  if (length(column) != ncol(values)) {
    .abort(
      "`", name, "` has ", length(column), " values for ", ncol(values), " samples. ",
      if (length(column) == nrow(values)) {
        "It matches the rows: genes must be in rows, so transpose `x` with t()."
      } else {
        "Give one for each column of `x`."
      }
    )
  }
  column
}

.asNamedList <- function(given, role) {
  if (methods::is(given, "DataFrame")) given <- S4Vectors::as.data.frame(given, optional = TRUE)
  if (is.data.frame(given)) {
    return(lapply(given, stats::setNames, if (is.character(attr(given, "row.names"))) rownames(given)))
  }
  if (!is.list(given)) given <- if (is.null(given)) list() else stats::setNames(list(given), role)
  if (length(given) && !rlang::is_named(given)) names(given) <- paste0(role, seq_along(given))
  given
}

.namesColumns <- function(given, table, values) {
  is.character(given) && length(given) != ncol(values) && (length(given) == 1 || any(given %in% names(table)))
}

.checkNoSurvival <- function(given, role) {
  if (any(vapply(c(list(given), if (is.list(given)) given), inherits, TRUE, "Surv"))) {
    .abort("`", role, "` holds survival times, which are censored. Give a plain column, such as death by five years.")
  }
  given
}

# `given` is the names of sample columns of `x`, a formula, a model matrix, a vector, or a data frame or list.
.columns <- function(x, values, given, role) {
  table <- .sampleTable(x, values)
  .checkNoSurvival(given, role)
  if (inherits(given, "formula")) given <- .ofFormula(given, table, role)
  if (is.matrix(given) && is.numeric(given)) given <- .ofModelMatrix(given, role)
  if (.namesColumns(given, table, values)) {
    absent <- setdiff(given, names(table))
    if (length(absent)) {
      .abort(
        "`x` has no sample column '", absent[1], "'. Give `", role, "` a value per sample",
        if (length(table)) paste0(", or one of: ", toString(names(table), 200)), "."
      )
    }
    return(.checkNoSurvival(table[given], role))
  }
  structure(lapply(.asNamedList(given, role), .perSample, role, values), formula = attr(given, "formula"))
}

# The columns of all roles together, and the names that each role has among them.
.design <- function(x, values, ...) {
  given <- list(...)
  roles <- Map(function(role) .columns(x, values, given[[role]], role), names(given))
  columns <- do.call(c, c(list(list()), unname(roles)))
  for (name in names(columns)[duplicated(names(columns))]) {
    if (length(unique(columns[names(columns) == name])) > 1) .abort("Two different columns are called '", name, "'.")
  }
  terms <- lapply(roles, function(role) as.list(attr(role, "formula") %||% names(role)))
  list(columns = columns[!duplicated(names(columns))], names = terms)
}

# The plain sample columns that have no role in the design.
.otherColumns <- function(x, values, design) {
  others <- Filter(function(column) is.atomic(column) && is.null(dim(column)), .sampleTable(x, values))
  others[setdiff(names(others), names(design$columns))]
}

.single <- function(names, role) {
  if (length(names) > 1) .abort("`", role, "` takes one column.")
  unlist(names)
}

.geneMask <- function(subset.row, values, role = "subset.row") {
  if (is.null(subset.row)) {
    return(NULL)
  }
  rows <- stats::setNames(seq_len(nrow(values)), rownames(values))
  chosen <- rows[if (is.factor(subset.row)) as.character(subset.row) else subset.row]
  if (anyNA(chosen) || (is.logical(subset.row) && length(subset.row) != nrow(values))) {
    .abort("`", role, "` must be names or positions of rows of `x`, or a logical for each row.")
  }
  array(rows %in% chosen)
}

.label <- function(value) {
  if (length(value) > 1) .abort("`ref.batch` must be one batch.")
  if (is.numeric(value)) value else if (length(value)) as.character(value)
}
