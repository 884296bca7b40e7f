"""Fitted networks of one width or several, as draws. Every neural tree ends with this stage."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from scipy import special

from pyrogrove.inference.approximate.evidence import Laplace, fit_evidence
from pyrogrove.inference.runs import Run
from pyrogrove.inference.sampling import run_backend
from pyrogrove.inference.targets import ModelTarget
from pyrogrove.inference.trees.terms import TermDraws
from pyrogrove.models.intercepts import Intercepts
from pyrogrove.models.likelihoods import Gaussian, Likelihood
from pyrogrove.models.likelihoods.outcome import likelihood_of_classes
from pyrogrove.models.likelihoods.regression import best_shift
from pyrogrove.models.network import Network, log_width_prior

LAPLACE_DRAWS = 200
_PATIENCE = 3  # widths in a row that must be worse before the search over widths ends
_MAX_WORK = 3e9  # multiplications in one Gauss–Newton matrix, beyond which no wider network is tried
_NUMBERS_TO_LEVEL = 100_000  # an odd stride through the draws takes both sides of their pairs
_NUMBERS_AT_ONCE = 2**23


def likelihood_for(classes: int) -> Likelihood:
    """Gaussian for 0 classes, else logit or softmax."""
    return likelihood_of_classes(classes) if classes else Gaussian()


def check_success_probability(p: float) -> None:
    """Refuse a parameter that the geometric prior on the width cannot take."""
    if not 0 < p < 1:
        raise ValueError(f"p must lie between 0 and 1; got {p!r}.")


@dataclass(frozen=True)
class Member:
    """Draws of one network's weights; with a `mode`, of their deviations in the network linearised there.

    The `network` has no random intercepts. Those of the network that was fitted are among the `terms`.
    """

    network: Network
    weights: np.ndarray  # (draws, size)
    noise: np.ndarray  # (draws,)
    mode: np.ndarray | None = None
    terms: TermDraws | None = None

    @classmethod
    def _split(
        cls,
        network: Network,
        weights: np.ndarray,
        noise: np.ndarray,
        mode: np.ndarray | None,
        sites: np.ndarray,
        scales: np.ndarray,
    ) -> "Member":
        """From draws of all the fitted weights, of a family's sites, and of the groups' prior deviations."""
        if isinstance(likelihood := network.likelihood, Gaussian):
            sites = likelihood.sites_for(torch.tensor(noise))["noise_z"].numpy()[:, None]
        values = network.random_part(weights if mode is None else weights + mode).swapaxes(1, 2)
        count, layers = (
            len(network.intercepts.levels) if network.intercepts else 0,
            slice(network.layers_size),
        )
        terms = TermDraws(
            sites, network.intercepts, values.astype(np.float32), scales[:, scales.shape[1] - count :]
        )
        plain = replace(network, intercepts=None)
        return cls(
            plain, weights[:, layers].copy(), noise, None if mode is None else mode[layers].copy(), terms
        )

    @classmethod
    def from_whitened(cls, network: Network, sites: dict[str, np.ndarray]) -> "Member":
        """From the Pyro program's sites, each with one leading axis of draws."""
        latent = {name: torch.tensor(value, dtype=torch.float64) for name, value in sites.items()}
        weights, likelihood = network.weights(latent).numpy(), network.likelihood
        noise = (
            likelihood.log_noise(latent).exp().numpy()
            if isinstance(likelihood, Gaussian)
            else np.ones(len(weights))
        )
        own = [
            np.zeros((len(weights), 0)),
            *(sites[name].reshape(len(weights), -1) for name in likelihood.sites),
        ]
        scales = np.exp(sites["scales_z"]) * network.base_scales
        return cls._split(network, weights, noise, None, np.hstack(own), scales)

    @classmethod
    def from_laplace(
        cls, network: Network, fit: Laplace, pairs: int, rows: int, rng: np.random.Generator
    ) -> "Member":
        """Draws in opposite pairs, whose mean is exactly the mode's output; the noise and scales are uncertain too."""
        freedom = max(rows - fit.determined, 3.0)
        noise = fit.noise * np.sqrt(freedom / rng.chisquare(freedom, 2 * pairs))
        deviations = np.stack([fit.deviations[:pairs], -fit.deviations[:pairs]], axis=1).reshape(
            2 * pairs, -1
        )
        scales = np.tile(fit.scales, (2 * pairs, 1))
        if network.intercepts:
            shown = np.maximum(fit.by_group, 3.0)
            scales *= np.sqrt(shown / rng.chisquare(shown, scales.shape))
        return cls._split(
            network, deviations.astype(np.float32), noise, fit.mode, fit.sites[: 2 * pairs], scales
        )

    def outputs(self, x: np.ndarray) -> np.ndarray:
        """(draws, rows, outputs)."""
        outputs, draws = self.network.likelihood.outputs, len(self.weights)
        width = max(draws * self.network.units, outputs * self.network.size)
        parts = []
        for block in np.array_split(x, min(len(x) * width // _NUMBERS_AT_ONCE + 1, len(x))):
            if self.mode is None:
                parts.append(self.network.forward(self.weights, block))
            else:
                change = self.weights @ self.network.jacobian(self.mode, block, np.eye(outputs)[None]).T
                parts.append(self.network.forward(self.mode, block) + change.reshape(draws, -1, outputs))
        return np.concatenate(parts, axis=1)


@dataclass(frozen=True)
class Networks:
    """A mixture of networks, in which each has as many draws as its probability warrants.

    `unsettled` are the widths, among those that count, whose search was still improving at its last step.
    """

    members: tuple[Member, ...]
    unsettled: tuple[int, ...] = ()

    @classmethod
    def by_evidence(
        cls,
        x: np.ndarray,
        y: np.ndarray,
        likelihood: Likelihood,
        widths: Sequence[int],
        rng: np.random.Generator,
        *,
        draws: int = LAPLACE_DRAWS,
        p: float = 0.5,
        scales: Any = "input",
        intercepts: Intercepts | None = None,
        **options: Any,
    ) -> "Networks":
        """Fit `widths` until more units stop helping; weigh them by evidence times the geometric prior.

        A width also carries the prior of any that the list skips before the next.
        """
        pairs = math.ceil(draws / 2)
        # Left free, the deviations grow until a few events are set apart, and the draws mean nothing.
        options.setdefault("widest", max(1.0, math.sqrt(likelihood.events(y))))
        fits: list[tuple[Network, Laplace]] = []
        log_posterior: list[float] = []
        for units, following in zip(widths, [*widths[1:], widths[-1] + 1], strict=True):
            inputs = x.shape[1] - (len(intercepts.levels) if intercepts else 0)
            network = Network(inputs, units, likelihood, scales, intercepts)
            sides = sorted([len(x) * network.likelihood.outputs, network.size])
            if fits and (
                sides[0] ** 2 * sides[1] > _MAX_WORK or np.argmax(log_posterior) < len(fits) - _PATIENCE
            ):
                break
            fit = fit_evidence(network, x, y, draws=pairs, seed=rng.spawn(1)[0], **options)
            fits.append((network, fit))
            log_prior = special.logsumexp([log_width_prior(k, p) for k in range(units, following)])
            log_posterior.append(fit.log_evidence + log_prior)
        counts = np.diff(np.round(pairs * special.softmax(log_posterior).cumsum()), prepend=0).astype(int)
        kept = [(network, fit, count) for (network, fit), count in zip(fits, counts, strict=True) if count]
        unsettled = tuple(
            network.units for network, fit, count in kept if not fit.settled and count > pairs / 10
        )
        found = cls(tuple(Member.from_laplace(*member, len(x), rng) for member in kept), unsettled)
        if isinstance(likelihood, Gaussian):
            return found
        return found.levelled(likelihood, x, y, options.get("offset", 0.0) + found.terms.added(x))

    def levelled(
        self, likelihood: Likelihood, x: np.ndarray, y: np.ndarray, beside: np.ndarray | float
    ) -> "Networks":
        """With `best_shift` in each mode's output bias. `beside` is the rest of each draw's predictor."""
        outputs = self.outputs(x[:, : self.members[0].network.inputs]) + beside
        shift = best_shift(likelihood, y, outputs[:: (outputs.size // _NUMBERS_TO_LEVEL + 1) | 1])

        def shifted(member: Member) -> Member:
            assert member.mode is not None
            return replace(member, mode=member.mode + np.pad(shift, (len(member.mode) - len(shift), 0)))

        return replace(self, members=tuple(map(shifted, self.members)))

    @classmethod
    def by_sampling(
        cls, network: Network, x: np.ndarray, y: np.ndarray, **options: Any
    ) -> tuple["Networks", Run]:
        """One network's draws by a gradient back end, and their run. `options` are those of `run_backend`."""
        inputs, outcome = (torch.tensor(values, dtype=torch.float32) for values in (x, y))
        run = run_backend(ModelTarget(network, (inputs,), outcome), resumable=False, **options)
        sites = {name: np.concatenate(run.draws[name].to_numpy()) for name in network.sites}
        return cls((Member.from_whitened(network, sites),)), run

    def prior(self, draws: int, rng: np.random.Generator, p: float | None) -> "Networks":
        """Draws of the Pyro program's prior; the width is geometric if `p` is given, else as fitted."""
        like = self.members[0].network
        widths = np.full(draws, like.units) if p is None else rng.geometric(p, draws)
        members = []
        for units, count in zip(*np.unique(widths, return_counts=True), strict=True):
            network = Network(like.inputs, int(units), like.likelihood, like.scales)
            sites = {
                name: rng.standard_normal((count, *axes.values())) for name, axes in network.sites.items()
            }
            members.append(Member.from_whitened(network, sites))
        return Networks(tuple(members))

    @property
    def noise(self) -> np.ndarray:
        """(draws, 1)."""
        return np.concatenate([member.noise for member in self.members])[:, None]

    @property
    def hidden_units(self) -> np.ndarray:
        """(draws,)."""
        return np.concatenate([np.full(len(member.noise), member.network.units) for member in self.members])

    @property
    def terms(self) -> TermDraws:
        """Of networks that were fitted with their family and intercepts. Files of format 1 have none."""
        return TermDraws.join([member.terms for member in self.members if member.terms])

    def outputs(self, x: np.ndarray) -> np.ndarray:
        """(draws, rows, outputs)."""
        return np.concatenate([member.outputs(x) for member in self.members])

    def expected(self, x: np.ndarray, offset: np.ndarray | float = 0.0) -> np.ndarray:
        """Means (draws, rows), or class probabilities (draws, rows, classes)."""
        return self.members[0].network.likelihood.mean(torch.from_numpy(self.outputs(x) + offset)).numpy()
