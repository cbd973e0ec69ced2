# A model is the bytes of the file that Python reads too, so it survives saveRDS().

.model <- function(path, facts) {
  class <- if (is.null(facts$coefficients)) "confoundedModel" else "confoundedLasso"
  structure(c(facts, list(file = readBin(path, "raw", file.size(path)))), class = class)
}

.modelFile <- function(model, class = "confoundedModel", frame = parent.frame()) {
  if (!inherits(model, class)) .abort("Give a model from fitModel() or loadModel().")
  path <- withr::local_tempfile(.local_envir = frame)
  writeBin(model$file, path)
  path
}

# The names of the columns that the model was fitted with. One that had no batch has a stand-in for it.
.fitted <- function(model, role) {
  names <- setdiff(unlist(model$columns[[role]]), "(no batch)")
  if (length(names)) names
}

# A formula's columns must be the model's by name. By position, age would pass for the numbers of scale(age).
.checkCoding <- function(model, design) {
  for (role in c("protect", "remove")) {
    lacking <- setdiff(.fitted(model, role), names(design$columns))
    if (any(startsWith(as.character(design$names[[role]]), "~")) && length(lacking)) {
      .abort("The model was fitted with the columns ", toString(lacking), ". Give those in `", role, "`, or fit again.")
    }
  }
}

# Call Python with a model and new data, whose columns default to the names that the model was fitted with.
.callWithModel <- function(name, model, path, x, values, device, sizes, ...) {
  given <- list(...)
  given <- Map(function(own, role) if (is.null(own)) .fitted(model, role) else own, given, names(given))
  design <- do.call(.design, c(list(x, values, size.factors = sizes), given))
  .checkCoding(model, design)
  .call(name,
    data = .dataToPython(values, design$columns), path = path, device = device, batch_key = design$names$batch,
    protect = design$names$protect, remove = design$names$remove, order = design$names$order,
    size_factors = design$names$size.factors
  )
}

#' Fit a model, and use it on new samples
#'
#' `fitModel()` learns the batch effects, and `predict()` removes them from samples of the same batches. `adaptModel()`
#' learns further batches, and leaves the output for the others as it was. `saveModel()` and `loadModel()` use the
#' file format of Python and the command line; [saveRDS()] works too. A model holds aggregates, and no sample. So a
#' batch of one sample isn't learnt: `predict()` maps it each time.
#'
#' @inheritParams confounded
#' @param object,model A model. `saveModel()` also takes one from [lassoModel()].
#' @param newdata Data of any class that `x` may have. Genes are matched by name.
#' @param path A file.
#' @param ... Must be empty.
#' @details For new data, `batch`, `protect`, `remove` and `order` default to the columns that the model was fitted
#'   with.
#' @return `predict()` returns what [confounded()] does, `saveModel()` the path, and the others a model: a list with
#'   `diagnostics` and `losses`.
#' @examples
#' data <- simulateBatches(60, 100)
#' model <- fitModel(data$values, data$samples$batch)
#' path <- saveModel(model, tempfile())
#' fixed <- predict(loadModel(path), data$values[, 1:3], data$samples$batch[1:3])
#' @export
fitModel <- function(x, batch = "batch", protect = NULL, remove = NULL, ref.batch = NULL, method = "residual",
                     paper = list(), scale = "auto", subset.row = NULL, assay.type = NULL, device = NULL, seed = NULL,
                     composition = "auto", replicates = NULL, zeros = "auto", skip.genes = NULL, n.comps = NULL,
                     hide = FALSE, strength = 1, save.labels = NULL, order = NULL, kind = "auto",
                     size.factors = NULL, labels = NULL) {
  .checkBatch(batch, remove, order)
  values <- .values(x, assay.type)
  arguments <- .arguments(x, values, as.list(environment()))
  path <- withr::local_tempfile()
  data <- .dataToPython(values, arguments$design$columns, source = .source(x, assay.type))
  facts <- do.call(.call, c("fit", list(data = data, path = path), arguments$options))
  .model(path, facts)
}

#' @rdname fitModel
#' @importFrom stats predict
#' @export
predict.confoundedModel <- function(object, newdata, batch = NULL, protect = NULL, remove = NULL, assay.type = NULL,
                                    name = "confounded", device = NULL, order = NULL, size.factors = NULL, ...) {
  rlang::check_dots_empty()
  values <- .values(newdata, assay.type)
  .checkName(newdata, name, assay.type)
  path <- .modelFile(object)
  result <- .callWithModel(
    "predict", object, path, newdata, values, device, .sizeFactors(newdata, values, assay.type, size.factors),
    batch = batch, protect = protect, remove = remove, order = order
  )
  .store(newdata, values, name, result)
}

#' @rdname fitModel
#' @export
adaptModel <- function(model, newdata, batch = NULL, protect = NULL, remove = NULL, assay.type = NULL, device = NULL,
                       order = NULL, size.factors = NULL) {
  path <- .modelFile(model)
  values <- .values(newdata, assay.type)
  facts <- .callWithModel(
    "adapt", model, path, newdata, values, device, .sizeFactors(newdata, values, assay.type, size.factors),
    batch = batch, protect = protect, remove = remove, order = order
  )
  .model(path, facts)
}

#' @rdname fitModel
#' @export
saveModel <- function(model, path) {
  own <- .modelFile(model, c("confoundedModel", "confoundedLasso"))
  .call("load", path = own, copy_to = .path(path))
  invisible(path)
}

#' @rdname fitModel
#' @export
loadModel <- function(path) {
  own <- withr::local_tempfile()
  facts <- .call("load", path = .path(path), copy_to = own)
  .model(own, facts)
}

#' @method print confoundedModel
#' @export
print.confoundedModel <- function(x, ...) {
  cat(sprintf(
    "A confounded model of %d genes, taken as %s. Batch AUC on its own samples: %.2f before, %.2f after.\n",
    x$genes, x$scale, x$diagnostics$auc_before, x$diagnostics$auc_after
  ))
  invisible(x)
}
