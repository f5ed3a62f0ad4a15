"""A fit of several inputs, as a process."""

import numpy as np

from xdiff._jit import frozen
from xdiff._methods.likelihood.equation import valid
from xdiff._methods.likelihood.moment_equations import advance, euler
from xdiff._moments.inputs import MEMORY_KINDS
from xdiff._results.covariance import square_root
from xdiff._results.dynamics import WIDEST_DRAW
from xdiff._results.fitted import Fitted
from xdiff._results.forward.coefficients import Block, Terms
from xdiff._results.forward.process import WIDEST_LEVEL, Moments, Process
from xdiff._results.model import Model
from xdiff._types import Array

#: The moment equations hold about this many numbers at a time.
_BATCH = 1 << 19
#: The data say little of the level of volatility beyond these quantiles of it. There the process is
#: nearly a scaled copy: σ² goes as the level to this power, which is under 2 so that it comes back.
_KNOWN_LEVELS, _ELASTICITY = (0.0, 0.97), 1.9
#: Draws of σ² are tried at so many of the data's inputs, with the states so many times as far out.
_SPOTS, _STRETCH = 256, 2.0


class GeneralProcess(Process):
    """A fit of several inputs. Its states are the anomalies from the moving mean."""

    def __init__(self, model: Model, record: Array) -> None:
        self.fitted = Fitted.of(model, record)
        self.frame, self.step = self.fitted.frame, float(self.fitted.step[0])
        super().__init__(model, record)
        self.sample = self.fitted.sample[0]
        self.shift = self.fitted.shift[0]
        #: The input of each variable's level of volatility, and its known range (2, variable).
        self._levels = np.flatnonzero(np.equal(self.frame.inputs.kinds, "level"))
        self._known = np.quantile(self.sample, _KNOWN_LEVELS, axis=0)[:, self._levels]

    def draw_states(self, rng: np.random.Generator, count: int, inputs: Array) -> Array:
        apart = np.nan_to_num(self.sample - inputs)
        apart = np.where(self.frame.inputs.periodic, 2 * np.sin(np.pi * apart), apart)
        distance = (apart**2).sum(1)
        near = np.flatnonzero(distance <= np.quantile(distance, 0.25))
        return self.sample[rng.choice(near, count), : self.variables].T

    def coefficients(self, v: Array) -> tuple[Array, Array]:
        b, noise = self.fitted.equation.coefficients(v[None], self.fitted.theta)
        return b[0], noise[0]

    def moments(self, v: Array, length: Array) -> Moments:
        equation, theta, d = self.fitted.equation, self.fitted.theta, self.variables
        beyond, v = v[:, self._levels], v.copy()
        v[:, self._levels] = beyond.clip(*self._known)
        beyond = (beyond - v[:, self._levels]) * self.frame.scale[0, self._levels]
        # The fit's substeps suit its own steps. Longer ones get more.
        longer = np.clip(np.quantile(length, 0.99) / 1.5, 1, 16)
        substeps = int(np.ceil(self.record["substeps"][0] * longer))
        size, parts = max(_BATCH // (equation.table.shape[-1] + 4 * d * d), 1), []
        for first in range(0, len(v), size):
            own = v[None, first : first + size], length[None, first : first + size]
            step = (
                advance(equation, theta, own[0], own[1], self.frame.pace, substeps)
                if substeps
                else euler(equation, theta, *own)
            )
            parts.append((step.mean[0], valid(step.covariance[0]), step.propagator[0]))
        mean, covariance, propagator = map(np.concatenate, zip(*parts, strict=True))
        if beyond.size:
            covariance *= np.exp(_ELASTICITY / 2 * (beyond[:, None] + beyond[..., None]))
        return Moments(mean, covariance, propagator)

    def _without_runaways(self, mean: Array, drawn: Array) -> Array:
        """Draws (variable, column, lane) of the drift's θ, with their `credible` errors."""
        equation, theta = self.fitted.equation, np.concatenate([mean, drawn], -1)

        def drifts(v: Array) -> Array:
            design = equation.design("drift", equation.functions(v[None]))[0]
            return (design @ theta).swapaxes(0, 1) * equation.unit[0, :, None]

        return mean + (drawn - mean) * self.credible(drifts)

    def _bounded(self, errors: Array) -> Array:
        """Errors (variable, column, lane) of the variance's θ, cut down as those of a plain fit.

        The far states are barely known, and a σ² that rose steeply there would keep paths there.
        """
        equation, v = (
            self.fitted.equation,
            self.sample[:: max(len(self.sample) // _SPOTS, 1)].copy(),
        )
        v[:, : self.variables] *= _STRETCH
        design = equation.design("variance", equation.functions(v[None]))[0]
        level, shape = errors[:, :1], errors[:, 1:]
        widest = np.abs(design[:, 1:] @ shape).max(1, keepdims=True)
        shape = shape / np.maximum(widest / WIDEST_DRAW, 1)
        return np.concatenate([level.clip(-WIDEST_LEVEL, WIDEST_LEVEL), shape], 1)

    def compiled(self, rng: np.random.Generator | None, lanes: int) -> tuple[None, Terms]:
        fitted, frame, equation = self.fitted, self.frame, self.fitted.equation
        blocks, kinds = [], frame.inputs.kinds
        correlation = self.character.correlation + 1e-9 * np.eye(self.variables)
        for name, mean in zip(equation.structure.blocks, fitted.theta, strict=True):
            theta = np.repeat(mean[0, ..., None], lanes, -1)
            # Correlations that were drawn one by one would not fit together.
            if rng is not None and name != "correlation":
                half = rng.standard_normal((*mean.shape, -(-lanes // 2)))
                errors = fitted.errors(name, correlation[None], half)[0]
                if name == "variance":
                    errors = self._bounded(errors)
                theta[..., ::2] += errors
                theta[..., 1::2] -= errors[..., : lanes // 2]
                if name == "drift":
                    theta = self._without_runaways(mean[0, ..., None], theta)
            factors = frozen(equation.structure.columns[name], np.uint32)
            blocks.append(Block(factors, frozen(theta)))
        rotation = square_root(correlation)[0]
        if len(blocks[-1].factors) > 1:
            rotation = np.linalg.solve(np.linalg.cholesky(correlation), rotation)
        first, lasting = map(frozen, equation.spans)
        return None, Terms(
            nodes=frozen(equation.nodes[0]),
            table=frozen(equation.table[0].T),
            first=first,
            lasting=lasting,
            periodic=frozen(frame.inputs.periodic),
            drift=blocks[0],
            variance=blocks[1],
            correlation=blocks[-1],  # One variable never reads it.
            unit=frozen(equation.unit[0]),
            level=frozen(equation.level[0]),
            link=frozen(equation.link[0]),
            rotation=frozen(rotation),
            centre=frozen(frame.centre[0]),
            scale=frozen(frame.scale[0]),
            typical=frozen(frame.typical[0]),
            memory=kinds.index(MEMORY_KINDS[0]) if frame.inputs.remembers else -1,
            known=frozen(self._known),
            elasticity=_ELASTICITY,
            fleeting=frozen(self.character.decay.clip(0, 1)),
        )
