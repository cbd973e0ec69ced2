#' @importFrom rlang .data
NULL

# Petroff's ten colours (2021), which stay apart under the common kinds of colour blindness.
.palette <- c(
  "#3f90da", "#ffa90e", "#bd1f01", "#94a4a2", "#832db6", "#a96b59", "#e76300", "#b9ac70", "#717581", "#92dadd"
)

.long <- function(table, keys, titles) {
  parts <- lapply(names(titles), function(column) {
    data.frame(table[keys], measure = titles[[column]], value = table[[column]])
  })
  long <- do.call(rbind, parts)
  long$measure <- factor(long$measure, titles)
  long[!is.na(long$value), ]
}

#' Draw samples before and after correction
#'
#' @inheritParams evaluateCorrection
#' @param type `"pca"`, `"tsne"` or `"umap"`.
#' @return A ggplot of at most 2,000 samples, with the batch as colour, and the label as shape if it has up to six.
#'   Past ten batches, the shapes tell batches apart instead.
#' @examples
#' data <- simulateBatches(60, 100)
#' fixed <- confounded(data$values, data$samples$batch)
#' plotCorrection(data$values, data$samples$batch, data$samples$label, list(confounded = fixed))
#' @export
plotCorrection <- function(x, batch = "batch", label = NULL, corrected = NULL, embeddings = NULL,
                           type = c("pca", "tsne", "umap"), assay.type = NULL, seed = NULL) {
  type <- match.arg(type)
  shared <- .evaluation(x, batch, label, corrected, embeddings, assay.type, seed)
  points <- do.call(.call, c("points", shared, kind = type))
  titles <- if (type == "pca") paste(points$name, points$across, points$up, sep = "\n") else points$name
  points$panel <- factor(titles, unique(titles))
  axis <- c(pca = "PC", tsne = "t-SNE", umap = "UMAP")[[type]]
  place <- seq_along(unique(points$batch)) - 1
  many <- length(place) > length(.palette)
  shaped <- if (many) "batch" else if (length(unique(points$label)) %in% seq_len(6)) "label"
  shapes <- c(16, 17, 15, 18, 3, 4)[if (many) place %/% length(.palette) + 1 else seq_len(6)]
  ggplot2::ggplot(points, ggplot2::aes(.data$x, .data$y, colour = .data$batch)) +
    ggplot2::geom_point(if (length(shaped)) ggplot2::aes(shape = .data[[shaped]]), alpha = 0.8) +
    ggplot2::facet_wrap("panel", scales = "free") +
    ggplot2::scale_colour_manual(values = rep_len(.palette, length(place))) +
    ggplot2::scale_shape_manual(values = shapes) +
    ggplot2::labs(x = paste(axis, 1), y = paste(axis, 2), colour = "batch", shape = shaped) +
    ggplot2::theme_bw()
}

#' Draw a comparison of corrections
#'
#' @param scores What [evaluateCorrection()] or [compareCorrections()] returned.
#' @return A ggplot.
#' @examples
#' data <- simulateBatches(60, 100)
#' plotComparison(compareCorrections(data$values, data$samples$batch, methods = "confounded"))
#' @export
plotComparison <- function(scores) {
  long <- .long(scores, "name", c(
    forest_leak = "Leak to a forest\n(lower is better)", neighbour_leak = "Leak to neighbours\n(lower is better)",
    transfer = "Label transfer\n(higher is better)", detail = "Detail kept\n(higher is better)"
  ))
  ggplot2::ggplot(long, ggplot2::aes(.data$value, factor(.data$name, rev(scores$name)))) +
    ggplot2::geom_col(fill = "steelblue") +
    ggplot2::facet_wrap("measure", nrow = 1) +
    ggplot2::scale_x_continuous(breaks = c(0, 0.5, 1), labels = c("0", "0.5", "1")) +
    ggplot2::labs(x = NULL, y = NULL) +
    ggplot2::theme_bw()
}

#' Draw a study of LASSO optimizers
#'
#' @param results What [lassoStudy()] returned.
#' @param type `"aupr"`, against the penalty; `"size"`, the coefficients and the two terms of the loss; or `"gaps"`, for
#'   each target the best model's lead over liblinear's, and over the least regularised.
#' @return A ggplot.
#' @examples
#' data <- simulateBatches(90, 50)
#' plotStudy(lassoStudy(data$values, data$samples$label == "type0", optimizers = "liblinear"))
#' @export
plotStudy <- function(results, type = c("aupr", "size", "gaps")) {
  type <- match.arg(type)
  if (type == "gaps") {
    titles <- c(gap = "Lead over liblinear, or the first", overfit = "Best minus least regularised")
    plot <- ggplot2::ggplot(.long(lassoSummary(results), "optimizer", titles)) +
      ggplot2::geom_vline(xintercept = 0, linetype = "dotted") +
      ggplot2::geom_point(ggplot2::aes(.data$value, .data$optimizer)) +
      ggplot2::facet_wrap("measure", scales = "free_x")
    return(plot + ggplot2::labs(x = "Test AUPR, a dot per target", y = NULL) + ggplot2::theme_bw())
  }
  titles <- switch(type,
    aupr = c(aupr_train = "Training AUPR", aupr_holdout = "Holdout AUPR", aupr_test = "Test AUPR"),
    size = c(n_nonzero = "Non-zero", l1_norm = "Summed size", log_loss = "Log-loss", l1_term = "L1 term")
  )
  long <- .long(results, c("target", "optimizer", "step", "penalty"), titles)
  scales <- if (type == "aupr") "fixed" else "free_y"
  means <- stats::aggregate(cbind(penalty, value) ~ target + optimizer + step + measure, long, mean)
  ggplot2::ggplot(means, ggplot2::aes(.data$penalty, .data$value, colour = .data$optimizer)) +
    ggplot2::geom_line() +
    ggplot2::scale_colour_manual(values = .palette) +
    ggplot2::scale_x_log10(guide = ggplot2::guide_axis(angle = 45)) +
    ggplot2::facet_wrap(c("target", "measure"), ncol = length(titles), scales = scales) +
    ggplot2::labs(x = "Penalty", y = "Mean over the splits") +
    ggplot2::theme_bw()
}

#' Draw a feature over the run order
#'
#' @inheritParams confounded
#' @inheritParams evaluateCorrection
#' @param feature The name of a row of `x`.
#' @param order The run order or time, given as `batch` is.
#' @param replicates One column, given as `batch` is. Its commonest value, such as a pooled control, is drawn black.
#' @return A ggplot, with a panel before and after each correction.
#' @examples
#' data <- simulateBatches(60, 100)
#' fixed <- confounded(data$values, data$samples$batch, order = seq_len(60))
#' plotDrift(data$values, "gene1", seq_len(60), data$samples$batch, corrected = list(confounded = fixed))
#' @export
plotDrift <- function(x, feature, order = "order", batch = "batch", replicates = NULL, corrected = NULL,
                      assay.type = NULL) {
  values <- .values(x, assay.type)
  if (!feature %in% rownames(values)) .abort("There is no feature '", feature, "'.")
  design <- .design(x, values, order = order, batch = batch, replicates = replicates)
  of <- function(role) design$columns[unlist(design$names[[role]])]
  material <- as.character(unlist(of("replicates")))
  samples <- data.frame(
    order = of("order")[[1]], batch = if (length(of("batch"))) interaction(of("batch"), sep = " & ") else "all",
    pool = if (length(material)) material %in% names(which.max(table(material))) else FALSE
  )
  shown <- c(list(uncorrected = values), .corrected(x, values, corrected))
  points <- do.call(rbind, Map(function(name, own) {
    data.frame(samples, panel = factor(name, names(shown)), value = own[match(feature, rownames(values)), ])
  }, names(shown), shown))
  points <- points[!is.na(points$value), ]
  ggplot2::ggplot(points[!points$pool, ], ggplot2::aes(.data$order, .data$value)) +
    ggplot2::geom_point(ggplot2::aes(colour = .data$batch), size = 0.8) +
    ggplot2::geom_point(data = points[points$pool, ], size = 1) +
    ggplot2::facet_wrap("panel", ncol = 1) +
    ggplot2::scale_colour_manual(values = rep_len(.palette, length(unique(samples$batch)))) +
    ggplot2::labs(x = names(of("order")), y = feature) +
    ggplot2::theme_bw()
}
