# The R side of the bridge. Each function takes plain vectors and samples x genes matrices, and returns a matrix.

with_intercept <- function(covariates, values) cbind(rep(1, nrow(values)), covariates)

list(
  combat = function(values, batch, covariates = NULL) {
    t(sva::ComBat(t(values), factor(batch), mod = if (!is.null(covariates)) with_intercept(covariates, values)))
  },
  combat_seq = function(values, batch, covariates = NULL) {
    counts <- t(values)
    rownames(counts) <- seq_len(nrow(counts))
    t(sva::ComBat_seq(counts, factor(batch), covar_mod = if (!is.null(covariates)) with_intercept(covariates, values)))
  },
  limma = function(values, batch, covariates = NULL) {
    t(limma::removeBatchEffect(t(values), factor(batch), design = with_intercept(covariates, values)))
  },
  surrogates = function(values, seed, covariates = NULL) {
    withr::local_seed(seed)
    model <- with_intercept(covariates, values)
    count <- sva::num.sv(t(values), model)
    if (count == 0) {
      return(matrix(0, nrow(values), 1))
    }
    # The default, reweighted method compares the model with an intercept alone, so it needs a covariate.
    method <- if (is.null(covariates)) "two-step" else "irw"
    as.matrix(sva::sva(t(values), model, model[, 1, drop = FALSE], n.sv = count, method = method)$sv)
  },
  # A row for each penalty that glmnet reached: the penalty, the intercept and the coefficients.
  glmnet = function(values, labels, weights, penalties, tolerance) {
    fit <- glmnet::glmnet(
      values, as.vector(labels), "binomial",
      weights = as.vector(weights), lambda = as.vector(penalties), standardize = FALSE, thresh = tolerance
    )
    cbind(fit$lambda, fit$a0, t(as.matrix(fit$beta)))
  }
)
