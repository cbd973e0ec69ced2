#' Remove batch effects
#'
#' Corrects every gene, and computes a batch-free embedding. Whatever differs between batches is removed, biology too,
#' unless it is protected. To find genes that differ, give the raw values to [testDifferential()].
#'
#' @param x A matrix, data frame, `dgCMatrix`, `DGEList`, `EList`, `ExpressionSet`, `SummarizedExperiment`,
#'   `SingleCellExperiment` or `Seurat` object, with genes in rows. `NA` is a missing value. A data frame's text columns
#'   are left as they are.
#' @param batch The name of a sample column of `x`, or a value per sample. For several, coarsest first, give their
#'   names, or a data frame. Values that are named after the samples are matched by name. A sample without one is
#'   mapped onto the others. With `NULL`, only `remove` and `order` are taken out.
#' @param protect Columns whose effect must stay, given as `batch` is. Numbers are amounts, and anything else groups.
#'   Or a formula over the sample columns, such as `~ condition + age`, or a model matrix, as ComBat's `mod`.
#' @param remove Continuous confounders to take out, given as `protect` is. One batch is then enough.
#' @param ref.batch A batch that stays as it is. The others move to it.
#' @param method `"residual"`, or the published network, `"paper"`.
#' @param paper Settings of the published network: `ae.layers`, `disc.layers`, `code.size`, `scaling`, `loss.weight`,
#'   `learning.rate`, `iterations`, `minibatch.size`, `early.stopping`, `as.run` and `draw`. The defaults are the
#'   network as it was run; `supplement = TRUE` starts from the supplement's instead.
#' @param scale `"counts"` (also salmon's and RSEM's), `"linear"` (TPM), `"fraction"` (methylation betas, proportions)
#'   or `"log"`; `"log2"`, `"log10"` and `"log1p"` name the base too. `"auto"` goes by the class and the assay, then by
#'   the values, and says which it took. The result is on the same scale.
#' @param output `"both"`, or `"embedding"` to skip the genes.
#' @param subset.row The genes that define the embedding. Every gene is corrected. The default is a `Seurat`
#'   object's variable features, and else all.
#' @param assay.type The assay to use. The default is `logcounts` if there is one, and else the first. In a `Seurat`
#'   object it is a layer of the default assay, `"data"` unless given, or another assay.
#' @param name The name to store the result under.
#' @param save.model A file to save the model to, for [loadModel()] or Python.
#' @param device `"cpu"` or `"cuda"`. The default takes a GPU if there is one, for a large job.
#' @param seed A seed, which gives the numbers of Python's `random_state`. The default is drawn from R's generator, so
#'   that [set.seed()] makes the call repeatable.
#' @param composition `"same"`: given `protect`, the batches hold the same mix of samples, so their whole difference
#'   goes. `"different"`: only what shared states support is moved. `"auto"` takes the second for cells. For bulk
#'   samples it takes the first, unless they fall into types that the batches hold in different shares.
#' @param replicates One column, given as `batch` is. Samples that share a value are the same specimen: bridges, pooled
#'   controls or technical replicates. Other samples have a value of their own, or `NA`.
#' @param zeros With `"keep"`, no count is rounded down to zero, and `hide` fills no zero and makes none.
#' @param hide Go on until a classifier can hardly tell the batch from the genes. Each value gets less exact, and zeros
#'   may be filled. The messages say how well it went.
#' @param strength How readily a gap between batches of cells counts as technical. Near 0 little moves, and a large one
#'   nears `composition = "same"`.
#' @param skip.genes Genes that come back as they went in: names, positions or a logical for each row.
#' @param n.comps The embedding's dimensions. The default is 30, or fewer in a small set.
#' @param use.dimred The name of a reduced dimension of `x`, or a matrix of cells x dimensions: correct that, in all
#'   its dimensions, and no genes.
#' @param model A model from [fitModel()], or a saved one's path, to map `x` onto. Batches that it doesn't know are
#'   learnt, and the embedding lies in its space. Genes match by name, and may be missing or extra.
#' @param save.labels One column of labels, given as `batch` is, that the saved model is to give to the samples mapped
#'   onto it. They gain the columns `<name>_predicted` and `<name>_confidence`, named after that column.
#' @param order The run order or time of bulk samples, given as `batch` is. Drift along it is removed inside each batch;
#'   one is enough. Name pooled controls with `replicates`.
#' @param kind What a column is: `"cells"` (also nuclei or spots) or `"bulk"`. `"auto"` goes by the other arguments, by
#'   the class, and then by the values. Where both fit, it asks.
#' @param size.factors Each sample's depth, given as `batch` is, for counts and linear values. The default for counts
#'   is those of a `DESeqDataSet`, `DGEList` or `SingleCellExperiment` that has any. `FALSE` ignores them.
#' @param labels Cell types, given as `batch` is, which guide the alignment. They may be partly `NA`, partly wrong, and
#'   finer in one batch than in another. Each cell gains `<name>_predicted` and `<name>_confidence`.
#' @return The class of `x`. A matrix, data frame, `DGEList` or `EList` holds the corrected values, and the other
#'   classes gain them as the assay `name`. Where there are sample and gene columns, they gain `<name>_support`,
#'   `<name>_change` and `<name>_skipped`.
#'   A `SingleCellExperiment` also gains the reduced dimension `name`, and a `Seurat` object the
#'   reduction `<name>.dims`. Settings and diagnostics go in `metadata()`, or Seurat's `misc`. With
#'   `output = "embedding"`, a class without reduced dimensions gives the samples x dimensions matrix instead.
#' @examples
#' data <- simulateBatches(60, 100)
#' fixed <- confounded(data$values, data$samples$batch)
#' @export
confounded <- function(x, batch = "batch", protect = NULL, remove = NULL, ref.batch = NULL, method = "residual",
                       paper = list(), scale = "auto", output = "both", subset.row = NULL, assay.type = NULL,
                       name = "confounded", save.model = NULL, device = NULL, seed = NULL,
                       composition = "auto", replicates = NULL, zeros = "auto", skip.genes = NULL, n.comps = NULL,
                       use.dimred = NULL, model = NULL, hide = FALSE, strength = 1, save.labels = NULL,
                       order = NULL, kind = "auto", size.factors = NULL, labels = NULL) {
  given <- if (!is.null(use.dimred)) list(given = if (is.matrix(use.dimred)) use.dimred else .embedding(x, use.dimred))
  values <- if (is.null(given)) .values(x, assay.type) else t(given$given)
  .checkName(x, name, c(assay.type, if (!is.matrix(use.dimred)) use.dimred))
  if (!is.null(model)) {
    if (is.character(model)) model <- loadModel(model)
    file <- .modelFile(model)
    if (missing(batch) && !"batch" %in% names(.sampleTable(x))) batch <- .fitted(model, "batch")
    if (is.null(protect)) protect <- .fitted(model, "protect")
    if (is.null(remove)) remove <- .fitted(model, "remove")
    if (is.null(order)) order <- .fitted(model, "order")
  }
  .checkBatch(batch, remove, order, model)
  arguments <- .arguments(x, values, as.list(environment()))
  if (!is.null(model)) .checkCoding(model, arguments$design)
  # Python warns of other columns that are nested in the batches.
  columns <- c(arguments$design$columns, Filter(Negate(is.double), .otherColumns(x, values, arguments$design)))
  own <- list(
    data = .dataToPython(values, columns, embeddings = given, source = .source(x, assay.type)),
    use_rep = names(given), model = if (!is.null(model)) file, output = output, save_model = .path(save.model)
  )
  .store(x, values, name, do.call(.call, c("correct", own, arguments$options)), arguments$design)
}

# The arguments that confounded() and fitModel() share: their columns, and the options as Python takes them.
.arguments <- function(x, values, given) {
  reads_genes <- is.null(given$use.dimred) && !identical(given$method, "paper")
  if (reads_genes) given["size.factors"] <- list(.sizeFactors(x, values, given$assay.type, given$size.factors))
  if (reads_genes && is.null(given[["model"]] %||% given$subset.row)) given$subset.row <- .variableFeatures(x, values)
  singles <- c("replicates", "order", "size.factors", "labels", "save.labels")
  design <- do.call(.design, c(list(x, values), given[c("batch", "protect", "remove", singles)]))
  options <- c(
    given[c("method", "paper", "kind", "scale", "device", "composition", "zeros", "hide", "strength")],
    design$names[c("protect", "remove")], Map(.single, design$names[singles], singles),
    list(
      batch_key = design$names$batch, reference = .label(given$ref.batch), random_state = .seed(given$seed),
      mask_var = .geneMask(given$subset.row, values), skip_genes = .geneMask(given$skip.genes, values, "skip.genes"),
      n_comps = .wholeOrNull(given$n.comps, "n.comps")
    )
  )
  list(design = design, options = stats::setNames(options, chartr(".", "_", names(options))))
}

.checkBatch <- function(...) {
  if (all(vapply(list(...), is.null, TRUE))) .abort("`batch` is NULL. Check its name, or give `remove` or `order`.")
}

.checkName <- function(x, name, assay.type) {
  if (!rlang::is_string(name) || !nzchar(name)) .abort("`name` must be one piece of text.")
  inputs <- if (methods::is(x, "Seurat")) SeuratObject::DefaultAssay(x) else c("logcounts", "exprs", "counts")
  if (name %in% c(assay.type, intersect(inputs, .assayNames(x)))) {
    .abort("`name` would overwrite '", name, "'. Choose another.")
  }
  column <- paste0(name, "_support")
  is_stored <- .hasAssays(x)
  own <- if (is_stored && is.null(.record(x, name))) .sampleTable(x)[[column]]
  if (!is.null(own) && !(is.double(own) && all(abs(own) <= 1, na.rm = TRUE))) {
    .abort("The result would replace your column '", column, "'. Rename that, or give another `name`.")
  }
}

#' Simulate expression with a batch effect
#'
#' @param samples,genes,batches How many of each.
#' @param scale `"log"`, or `"counts"` for a sparse matrix of them.
#' @inheritParams confounded
#' @return A list: `values`, genes x samples, and `samples`, a data frame with `batch` and `label`.
#' @examples
#' table(simulateBatches(60, 100)$samples)
#' @export
simulateBatches <- function(samples = 600, genes = 300, batches = 2, scale = "log", seed = NULL) {
  data <- .call("simulate",
    n_samples = .whole(samples, "samples"), n_genes = .whole(genes, "genes"), n_batches = .whole(batches, "batches"),
    scale = scale, random_state = .seed(seed)
  )
  ids <- list(paste0("gene", seq_len(genes)), paste0("sample", seq_len(samples)))
  like <- Matrix::Matrix(0, genes, samples, dimnames = ids, doDiag = FALSE)
  list(values = .matrixFromPython(data$values, like), samples = data.frame(data$samples, row.names = ids[[2]]))
}
