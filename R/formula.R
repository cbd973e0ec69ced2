# Formulas and model matrices in the design.

# A factor's indicators as one grouping again. Any other term's columns stay as they are.
.ofTerm <- function(part) {
  if (ncol(part) == 1 || !all(part %in% 0:1) || any(rowSums(part) > 1)) {
    return(part)
  }
  matrix(c("baseline", colnames(part))[part %*% seq_len(ncol(part)) + 1], dimnames = list(
    rownames(part), colnames(part)[1]
  ))
}

# A model matrix's columns, without its intercept.
.ofModelMatrix <- function(given, role) {
  if (is.null(colnames(given))) colnames(given) <- paste0(role, seq_len(ncol(given)))
  terms <- if (is.null(attr(given, "assign"))) seq_len(ncol(given)) else attr(given, "assign")
  columns <- list()
  for (term in unique(terms)) {
    part <- .ofTerm(given[, terms == term, drop = FALSE])
    for (name in colnames(part)) columns[[name]] <- part[, name]
  }
  Filter(function(column) length(unique(column)) > 1, columns)
}

# Functions that learn from the samples: each one's name in a model's formula, and its arguments after the first.
.learning <- list(
  poly = c("poly", "degree"), ns = c("cr", "df", "knots"), bs = c("bs", "df", "knots", "degree"),
  scale = c("scale", "center", "scale")
)

.learningOf <- function(variable) if (is.call(variable)) .learning[[sub(".*::", "", deparse1(variable[[1]]))]]

.constant <- function(value) {
  text <- if (is.logical(value)) ifelse(value, "True", "False") else sprintf("%.17g", as.double(value))
  if (length(value) == 1) text else paste0("[", toString(text), "]")
}

# One variable of the user's formula, as a column and as its text in a model's formula.
.translated <- function(variable, table, scope) {
  learning <- .learningOf(variable)
  inner <- if (is.null(learning)) variable else variable[[2]]
  name <- gsub("`", "", deparse1(inner))
  text <- paste0("`", name, "`")
  if (!is.null(learning)) {
    given <- lapply(as.list(variable)[-(1:2)], eval, table, scope)
    unnamed <- !nzchar(rlang::names2(given))
    names(given)[unnamed] <- setdiff(learning[-1], names(given))[seq_len(sum(unnamed))]
    given[c("lower_bound", "upper_bound")] <- if (length(given$Boundary.knots)) as.list(given$Boundary.knots)
    if (learning[1] == "cr" && is.null(given[["df"]]) && is.null(given[["knots"]])) given$df <- 1
    given <- given[setdiff(names(given), c("Boundary.knots", "intercept"))]
    settings <- sprintf("%s=%s", names(given), vapply(given, .constant, ""))
    settings <- sub("^knots=([^[].*)", "knots=[\\1]", settings)
    text <- paste0(learning[1], "(", toString(c(text, settings, "constraints='center'"[learning[1] == "cr"])), ")")
  }
  list(text = text, column = stats::setNames(list(eval(inner, table, scope)), name))
}

# The model then keeps the knots and the like, and codes new samples with them, as predict.lm() does.
.withFittedCoding <- function(terms, table) {
  parts <- lapply(as.list(attr(terms, "variables"))[-1], .translated, table, environment(terms))
  texts <- vapply(parts, `[[`, "", "text")
  products <- apply(attr(terms, "factors") > 0, 2, function(used) paste(texts[used], collapse = ":"))
  columns <- do.call(c, lapply(parts, `[[`, "column"))
  structure(columns[!duplicated(names(columns))], formula = paste("~", paste(products, collapse = " + ")))
}

# A formula of plain columns is their names. Anything further is worked out as a model matrix.
.ofFormula <- function(given, table, role) {
  if (length(given) != 2) .abort("The formula in `", role, "` must have no left side, as in ~ condition + age.")
  terms <- stats::terms(given)
  labels <- attr(terms, "term.labels")
  if (all(labels %in% names(table))) {
    return(table[labels])
  }
  explain <- function(error) .abort("The formula in `", role, "` doesn't fit `x`: ", conditionMessage(error))
  if (role %in% c("protect", "remove") && length(unlist(lapply(attr(terms, "variables"), .learningOf)))) {
    return(tryCatch(.withFittedCoding(terms, table), error = explain))
  }
  frame <- tryCatch(stats::model.frame(given, table, na.action = stats::na.pass), error = explain)
  if (identical(labels, names(frame)) && !any(vapply(frame, is.matrix, TRUE))) {
    return(as.list(frame))
  }
  lapply(.ofModelMatrix(stats::model.matrix(given, frame), role), unname)
}
