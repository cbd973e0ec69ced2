.harmonySettings <- c(
  "theta", "lambda", "sigma", "nclust", "tau", "block.size", "max_iter", "max.iter.harmony", "max.iter.cluster",
  "epsilon.cluster", "epsilon.harmony", "early_stop", "ncores", "plot_convergence", ".options", "npcs", "assay.use",
  "normalization.method"
)

# The corrected reduction keeps its axes, and so its loadings.
.integrated <- function(reduction, dims, batch, name, verbose, options) {
  if (length(ignored <- intersect(names(options), .harmonySettings))) {
    rlang::inform(
      paste0("Harmony's settings do nothing here: ", toString(ignored), ". To mix harder, raise `strength`."),
      "confounded_message"
    )
  }
  points <- SeuratObject::Embeddings(reduction)
  dims <- dims %||% seq_len(ncol(points))
  if (!all(dims %in% seq_len(ncol(points)))) .abort("The reduction has only ", ncol(points), " dimensions.")
  points <- points[, dims, drop = FALSE]
  arguments <- c(list(t(points), batch, use.dimred = points), options[setdiff(names(options), ignored)])
  fixed <- (if (verbose) identity else suppressMessages)(do.call(confounded, arguments))
  key <- paste0(gsub("[^[:alnum:]]", "", name), "_")
  colnames(fixed) <- paste0(key, seq_along(dims))
  loadings <- SeuratObject::Loadings(reduction, projected = FALSE)
  if (length(loadings)) loadings <- `colnames<-`(loadings[, dims, drop = FALSE], colnames(fixed))
  SeuratObject::CreateDimReducObject(fixed, loadings,
    assay = SeuratObject::DefaultAssay(reduction), stdev = unname(apply(fixed, 2, stats::sd)), key = key
  )
}

#' Integrate a Seurat object
#'
#' `RunConfounded()` takes the place of Harmony's `RunHarmony()`, and `ConfoundedIntegration` that of
#' `HarmonyIntegration` in Seurat 5's `IntegrateLayers()`, where each layer is a batch. Both correct a reduction, such
#' as the principal components of the variable features. For corrected genes too, see [confounded()].
#'
#' @param object A `Seurat` object, or the assay that `IntegrateLayers()` passes.
#' @param group.by.vars The columns that hold the batch, coarsest first.
#' @param reduction.use,dims.use The reduction to correct, and its dimensions. The default is all.
#' @param reduction The name of `reduction.use` in Harmony before 1.0.
#' @param reduction.save,new.reduction The name of the result.
#' @param project.dim Has no effect, as the result always has the loadings of the given reduction.
#' @param orig,layers,assay,features,scale.layer What `IntegrateLayers()` passes. The last three aren't needed.
#' @param key The prefix of the result's dimensions.
#' @param verbose Say what was done. Warnings always show.
#' @param ... `strength`, `labels`, `protect`, `ref.batch`, `seed` and `device`, as for [confounded()]. In
#'   `IntegrateLayers()`, columns are given as values, named after the cells. Harmony's own settings, such as `theta`,
#'   are passed over with a message.
#' @return `RunConfounded()` returns the object with a new reduction, which has its `stdev` and loadings.
#'   `ConfoundedIntegration()` returns a list with that reduction.
#' @examples
#' if (requireNamespace("SeuratObject", quietly = TRUE)) {
#'   cells <- SeuratObject::pbmc_small
#'   cells <- RunConfounded(cells, "groups", dims.use = 1:10)
#' }
#' @export
RunConfounded <- function(object, group.by.vars, reduction.use = "pca", dims.use = NULL, # nolint: object_name_linter.
                          reduction.save = "confounded", project.dim = TRUE, verbose = TRUE, ...,
                          reduction = NULL) {
  reduction.use <- reduction %||% reduction.use
  if (!methods::is(object, "Seurat")) .abort("`object` must be a Seurat object. For other classes, call confounded().")
  if (reduction.save %in% c(SeuratObject::Assays(object), reduction.use)) {
    .abort("The object already has '", reduction.save, "'. Give another `reduction.save`.")
  }
  options <- list(...)
  cells <- t(.embedding(object, reduction.use))
  for (role in intersect(names(options), c("labels", "protect", "remove"))) {
    options[[role]] <- list2DF(.columns(object, cells, options[[role]], role))
  }
  batch <- list2DF(.columns(object, cells, group.by.vars, "group.by.vars"))
  object[[reduction.save]] <- .integrated(object[[reduction.use]], dims.use, batch, reduction.save, verbose, options)
  object
}

#' @rdname RunConfounded
#' @export
ConfoundedIntegration <- function(object, orig, layers = NULL, assay = NULL, # nolint: object_name_linter.
                                  features = NULL, scale.layer = NULL, new.reduction = "confounded",
                                  key = new.reduction, verbose = TRUE, ...) {
  # SCTransform keeps one layer, and a model for each batch.
  if (methods::is(object, "SCTAssay")) layers <- levels(object)
  if (length(layers) < 2) .abort("The assay has one layer. First split it by batch, as in split(assay, f = batch).")
  cells <- lapply(layers, function(layer) SeuratObject::Cells(object, layer = layer))
  batch <- stats::setNames(rep(layers, lengths(cells)), unlist(cells))
  stats::setNames(list(.integrated(orig, NULL, batch, key, verbose, list(...))), new.reduction)
}
attr(ConfoundedIntegration, "Seurat.method") <- "integration" # nolint: object_name_linter.
