"""R's mgcv as a peer. It needs ``Rscript`` with mgcv, such as Debian's ``r-cran-mgcv``."""

import subprocess
import tempfile
from pathlib import Path

import numpy as np
from common import cached

_SCRIPT = """
suppressMessages(library(mgcv))
arguments <- commandArgs(TRUE)
input <- file(arguments[1], "rb"); output <- file(arguments[2], "wb")
read <- function() readBin(input, "double", readBin(input, "double"))
fit <- function(formula, ...) suppressWarnings(bam(formula, discrete = TRUE, method = "fREML", ...))
while (length(count <- readBin(input, "double"))) {
  x <- readBin(input, "double", count); U <- read(); Y <- read(); grid <- data.frame(x = read())
  plain <- function() fit(U ~ s(x, k = 40), family = Gamma(log))
  if (arguments[3] == "time") {
    writeBin(system.time(plain(), gcFirst = FALSE)[["elapsed"]], output)
    next
  }
  w <- rep(1, count)
  fits <- list(
    function() { model <- plain(); w <<- 1 / fitted(model); model },
    function() fit(U ~ s(x, k = 40, bs = "ad"), family = Gamma(log)),
    function() fit(Y ~ s(x, k = 40)),
    function() bam(Y ~ s(x, k = 40), weights = w / mean(w), discrete = TRUE, method = "fREML"))
  for (f in fits) {
    values <- tryCatch(predict(f(), grid, type = "response", discrete = FALSE),
                       error = function(e) rep(NaN, nrow(grid)))
    writeBin(as.double(values), output)
  }
}
close(output)
"""
_GRID = 1500


def _run(samples, grids, mode):
    with tempfile.TemporaryDirectory() as name:
        script, source, target = (Path(name) / part for part in ("peer.R", "in", "out"))
        script.write_text(_SCRIPT)
        with source.open("wb") as file:
            for paths, grid in zip(samples, grids, strict=True):
                dt, moves = float(paths.time[1] - paths.time[0]), np.diff(paths.values).ravel()
                squares = np.maximum(moves**2 / dt, 1e-30)
                for column in (paths.values[..., :-1].ravel(), squares, moves / dt, grid):
                    np.append(column.size, column).astype(float).tofile(file)
        subprocess.run(["Rscript", script, source, target, mode], check=True, capture_output=True)
        return np.fromfile(target)


def risks(model, samples, states):
    """Per sample: the risks of σ² (plain, adaptive) and of b (plain, weighted by 1 / σ²)."""
    grids = [np.linspace(x.min(), x.max(), _GRID) for x in states]
    curves = _run(samples, grids, "fit").reshape(len(samples), 4, _GRID)
    names = ("sigma2", "sigma2", "drift", "drift")
    with np.errstate(over="ignore", invalid="ignore"):
        return np.array(
            [
                [
                    np.mean((np.interp(x, grid, curve) - model.truth(name, x)) ** 2)
                    for name, curve in zip(names, four, strict=True)
                ]
                for x, grid, four in zip(states, grids, curves, strict=True)
            ]
        )


def seconds(samples):
    """The time of each plain fit, without R's start and the transfer of the data."""
    return _run(samples, [np.zeros(1)] * len(samples), "time")


_FIELDS = """
suppressMessages(library(mgcv))
arguments <- commandArgs(TRUE)
input <- file(arguments[1], "rb"); output <- file(arguments[2], "wb")
dt <- as.numeric(arguments[3]); formula <- as.formula(paste("y ~", arguments[4]))
labels <- arguments[-(1:4)]
knots <- if ("season" %in% labels) list(season = c(0, 1))
read <- function() {
  shape <- readBin(input, "double", 2)
  matrix(readBin(input, "double", prod(shape)), shape[1], byrow = TRUE)
}
named <- function(values) setNames(as.data.frame(values), labels)
inputs <- read(); moves <- read(); points <- named(read()); d <- ncol(moves)
smooth <- function(y, weight = rep(1, length(y)), family = gaussian()) {
  data <- cbind(named(inputs), y = y, weight = weight / mean(weight))
  model <- bam(formula, family, data, weights = weight, knots = knots, discrete = TRUE)
  list(data = fitted(model), points = predict(model, points, type = "response", discrete = FALSE))
}
b <- matrix(0, nrow(points), d); a <- array(0, c(nrow(points), d, d)); shocks <- moves
for (i in 1:d) {
  velocity <- moves[, i] / dt
  squares <- dt * (velocity - smooth(velocity)$data)^2
  variance <- smooth(pmax(squares, 1e-10 * mean(squares)), family = Gamma(log))
  drift <- smooth(velocity, 1 / variance$data)
  shocks[, i] <- (velocity - drift$data) * sqrt(dt / variance$data)
  b[, i] <- drift$points; a[, i, i] <- variance$points
  for (j in seq_len(i - 1)) {
    correlation <- pmax(-1, pmin(1, smooth(shocks[, i] * shocks[, j])$points))
    a[, i, j] <- a[, j, i] <- correlation * sqrt(a[, i, i] * a[, j, j])
  }
}
writeBin(c(t(b), aperm(a)), output)
close(output)
"""


@cached
def _run_fields(code, problem, dt, names, terms):
    with tempfile.TemporaryDirectory() as name:
        script, source, target = (Path(name) / part for part in ("peer.R", "in", "out"))
        script.write_text(code)
        with source.open("wb") as file:
            for matrix in problem:
                np.append(matrix.shape, matrix).astype(float).tofile(file)
        command = ["Rscript", script, source, target, str(dt), terms, *names]
        subprocess.run(command, check=True, capture_output=True)
        return np.fromfile(target)


def fields(inputs, moves, points, dt, names, terms):
    """b (point, d) and σσᵀ (point, d, d), as smooths ``terms`` of the inputs called ``names``.

    ``inputs`` is (increment, name), ``moves`` (increment, d) and ``points`` (point, name).
    Variances are Gamma fits to squared residuals, and weight the drift. Correlations are fits to
    products of standardised residuals.
    """
    values, d = _run_fields(_FIELDS, (inputs, moves, points), dt, names, terms), moves.shape[1]
    b, a = np.split(values, [len(points) * d])
    return b.reshape(-1, d), a.reshape(-1, d, d)
