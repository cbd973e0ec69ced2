# The only file that touches reticulate.

.python <- new.env()
.environmentName <- "r-confounded"

.requirements <- function() readLines(system.file("requirements.txt", package = "confounded"))

# Once Python has started, reticulate refuses all requirements if one gives a version to a package that it has.
.unclaimed <- function(wanted, claimed) {
  name <- function(requirements) tolower(sub("[^[:alnum:]_.-].*", "", requirements))
  wanted[!name(wanted) %in% name(claimed)]
}

.onLoad <- function(libname, pkgname) {
  if ("py_require" %in% getNamespaceExports("reticulate")) {
    declare <- getExportedValue("reticulate", "py_require")
    if (reticulate::py_available()) {
      declare(.unclaimed(.requirements(), declare()$packages))
    } else {
      declare(.requirements(), python_version = ">=3.11")
    }
  }
}

#' Set up Python
#'
#' With reticulate 1.41 or later, the Python packages are fetched on first use, and this is not needed. With an older
#' one, run it once. It makes a virtual environment that is then found by itself. A Python that you chose, with
#' `RETICULATE_PYTHON` or [reticulate::use_python()], always comes first.
#'
#' @param python Python 3.11 or later, to make the environment from.
#' @param envname The environment's name or path. Give your own to add the packages to it.
#' @return The path of the environment's Python, invisibly.
#' @examples
#' if (interactive()) setupPython()
#' @export
setupPython <- function(python = Sys.which("python3"), envname = "r-confounded") {
  # R's library path can make a Python load the system's libpython, which breaks pip.
  withr::local_envvar(LD_LIBRARY_PATH = NA)
  if (!reticulate::virtualenv_exists(envname)) {
    reticulate::virtualenv_create(envname, python = python, packages = FALSE)
  }
  reticulate::virtualenv_install(envname, requirements = system.file("requirements.txt", package = "confounded"))
  invisible(reticulate::virtualenv_python(envname))
}

# torch carries its own BLAS under the usual names. On Linux, R's would take its place, which is slow, or with a recent
# OpenBLAS crashes R. Deep binding makes torch look in its own libraries first.
.loadTorch <- function() {
  os <- reticulate::import("os")
  if (reticulate::py_has_attr(os, "RTLD_DEEPBIND")) {
    reticulate::import("numpy")
    sys <- reticulate::import("sys")
    flags <- sys$getdlopenflags()
    sys$setdlopenflags(bitwOr(flags, os$RTLD_DEEPBIND))
    on.exit(sys$setdlopenflags(flags))
  }
  reticulate::import("torch")
}

.host <- function() {
  if (!is.null(.python$host)) {
    return(.python$host)
  }
  if (!reticulate::py_available() && reticulate::virtualenv_exists(.environmentName)) {
    reticulate::use_virtualenv(.environmentName, required = FALSE)
  }
  explain <- function(error) {
    .abort(
      "Python 3.11 or later, with the packages that confounded needs, could not be loaded. Run setupPython() and ",
      "restart R, or install ", system.file("requirements.txt", package = "confounded"), " into your own Python.\n",
      conditionMessage(error)
    )
  }
  numpy <- tryCatch(reticulate::import("importlib.metadata")$version("numpy"), error = explain)
  if (utils::packageVersion("reticulate") < "1.38" && !startsWith(numpy, "1.")) {
    .abort(
      "reticulate ", format(utils::packageVersion("reticulate")), " is too old for numpy ", numpy,
      ". Run install.packages(\"reticulate\"), and restart R."
    )
  }
  if (utils::compareVersion(sub("[^0-9.].*", "", numpy), "1.26") < 0) explain(simpleError("numpy is too old."))
  tryCatch(.loadTorch(), error = explain)
  bundled <- system.file("python", package = "confounded")
  host <- tryCatch(reticulate::import_from_path("pyconfounded._rhost", bundled), error = explain)
  # The source is the bridge's own constant, never a user's text.
  host$use_host(function(source) eval(str2lang(source), baseenv()))
  .python$host <- host
  host
}

.call <- function(.name, ...) {
  arguments <- list(...)
  result <- .host()$call(.name, arguments)
  for (text in result$messages) rlang::inform(text, "confounded_message")
  for (text in result$warnings) rlang::warn(text, "confounded_warning")
  if (!is.null(result$error)) .abort(result$error)
  .fromPython(result$value)
}
