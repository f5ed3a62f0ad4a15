"""R's mgcv as a peer. It needs ``Rscript`` with mgcv, such as Debian's ``r-cran-mgcv``."""

import subprocess
import tempfile
from pathlib import Path

import numpy as np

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
