#' Compare LASSO optimizers
#'
#' `lassoStudy()` predicts binary labels from expression by L1 logistic regression, with each optimizer over a grid of
#' penalties. Each fold's training part is split 2:1, and the smaller part, the holdout, makes every choice.
#' `lassoSummary()` averages over the splits. `lassoModel()` refits the best choice on all labelled samples,
#' with its correction inside it. `predict()` applies that model, and [saveModel()] and [loadModel()] store it.
#'
#' @inheritParams confounded
#' @param label One or more binary columns, given as `batch` is in [confounded()]. `NA` is unknown.
#' @param stratify Groups, such as cancer types. They stratify the splits, and are features.
#' @param optimizers Of `"liblinear"`, `"glmnet"`, `"sgd"`, `"torch"` (a faster `"sgd"`), `"sgd_constant"`,
#'   `"sgd_optimal"`, `"sgd_invscaling"` and `"sgd_adaptive"`.
#' @param covariates Columns that are further features.
#' @param filter.groups Keep only the groups with more than 15, and more than 5%, positives.
#' @param penalties A grid for every optimizer, as glmnet's lambda. The default is each one's published grid.
#' @param folds,repeats The folds, and how many times they are drawn.
#' @param correct,batch `"confounded"` or `"combat"`, fitted inside each fold, and the batch.
#' @param hold.out A column whose groups are each the test set in turn, instead of folds.
#' @param path A folder that keeps results as they finish. The same call, with the same seed, resumes.
#' @param results What `lassoStudy()` returned.
#' @param target,optimizer Which label, if there are several, and which optimizer. The default is the best.
#' @param object What `lassoModel()` returned.
#' @param ... Must be empty.
#' @param newdata Samples to predict, of any class that `x` may have.
#' @param new.columns A data frame with the study's groups, covariates and batch for `newdata`, if that lacks them.
#' @return `lassoStudy()` returns a data frame with a row per target, optimizer, split and penalty, and `lassoSummary()`
#'   one per target and optimizer. `lassoModel()` returns a list with `coefficients`, per standard deviation, and
#'   with `newdata` its `predictions`. Those, and what `predict()` returns, are each sample's chance of being positive,
#'   were the classes equally common.
#' @examples
#' data <- simulateBatches(90, 50)
#' results <- lassoStudy(data$values, data$values[1, ] > median(data$values[1, ]), optimizers = "liblinear")
#' lassoSummary(results)
#' head(lassoModel(data$values, results)$coefficients)
#' @export
lassoStudy <- function(x, label, stratify = NULL, optimizers = c("liblinear", "sgd"), covariates = NULL,
                       filter.groups = FALSE, penalties = NULL, folds = 4, repeats = 2, correct = NULL, batch = NULL,
                       hold.out = NULL, path = NULL, assay.type = NULL, device = NULL, seed = NULL) {
  values <- .values(x, assay.type)
  design <- .design(
    x, values,
    label = label, stratify = stratify, covariates = covariates, batch = batch, hold.out = hold.out
  )
  keys <- design$names
  .checkUnprotected(x, assay.type, keys$label)
  result <- .call("study",
    data = .dataToPython(values, design$columns), label_key = keys$label, optimizers = as.list(optimizers),
    stratify_key = .single(keys$stratify, "stratify"), covariates = keys$covariates, filter_groups = filter.groups,
    penalties = penalties, n_folds = .whole(folds, "folds"), n_repeats = .whole(repeats, "repeats"), correct = correct,
    batch_key = .single(keys$batch, "batch"), hold_out = .single(keys$hold.out, "hold.out"), path = .path(path),
    device = device, random_state = .seed(seed)
  )
  study <- list(settings = result$settings, design = design, assay.type = assay.type, samples = colnames(values))
  structure(result$table, study = study)
}

#' @rdname lassoStudy
#' @export
lassoSummary <- function(results) .call("summary", results = .columnsToPython(results))

#' @rdname lassoStudy
#' @export
lassoModel <- function(x, results, target = NULL, optimizer = NULL, newdata = NULL, new.columns = NULL, device = NULL) {
  study <- attr(results, "study")
  if (is.null(study)) .abort("`results` has lost its settings. Use the data frame as lassoStudy() returned it.")
  values <- .values(x, study$assay.type)
  if (!identical(colnames(values), study$samples)) .abort("`x` must have the samples of the study, in their order.")
  path <- withr::local_tempfile()
  facts <- .call("lasso_model",
    data = .dataToPython(values, study$design$columns), results = .columnsToPython(results),
    settings = study$settings, path = path, target = target, optimizer = optimizer, device = device
  )
  model <- .model(path, c(facts, list(assay.type = study$assay.type)))
  if (!is.null(newdata)) model$predictions <- predict(model, newdata, new.columns)
  model
}

#' @rdname lassoStudy
#' @export
predict.confoundedLasso <- function(object, newdata, new.columns = NULL, assay.type = NULL, ...) {
  rlang::check_dots_empty()
  values <- .values(newdata, assay.type %||% if (.isContainer(newdata)) object$assay.type)
  columns <- c(.columns(newdata, values, new.columns, "new.columns"), .sampleTable(newdata, values))
  data <- .dataToPython(values, columns[intersect(unlist(object$needs), names(columns))])
  path <- .modelFile(object, "confoundedLasso")
  stats::setNames(.call("chances", data = data, path = path), colnames(values))
}

#' @rdname lassoStudy
#' @method print confoundedLasso
#' @export
print.confoundedLasso <- function(x, ...) {
  used <- sum(x$coefficients$coefficient != 0)
  cat(sprintf("A LASSO model of '%s' being '%s', by %s: ", x$target, x$positive, x$optimizer))
  cat(sprintf("penalty %.3g, %d non-zero.\n", x$penalty, used))
  invisible(x)
}
