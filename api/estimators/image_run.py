"""One image fit on its way: the model with its data, its chains, and all that is read from their draws."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
import xarray as xr

from pyrogrove.analysis import messages
from pyrogrove.analysis.effects import Slopes, identified, summarise, summary_and_slopes, with_contributions
from pyrogrove.analysis.posterior.diagnostics import diagnose, furthest_behind
from pyrogrove.analysis.posterior.fit import Fit
from pyrogrove.analysis.selection.inclusion import EffectRule, Maps, summarise_maps
from pyrogrove.analysis.selection.resolution import MissedDetail, missed_detail
from pyrogrove.datasets.geometry.space import Space
from pyrogrove.datasets.rows.images import ImageRange
from pyrogrove.datasets.tables.covariates import Covariates
from pyrogrove.inference.backend import Backend
from pyrogrove.inference.devices import resolve_device
from pyrogrove.inference.runs import Run, label
from pyrogrove.inference.targets import MarginalTarget, ModelTarget, NonCentredTarget, Target, gradient_error
from pyrogrove.models.likelihoods.outcome import Outcome, Summary
from pyrogrove.models.sites import site_sizes, split_sites
from pyrogrove.models.svnn.marginal import has_marginal
from pyrogrove.models.svnn.model import SVNN
from pyrogrove.models.svnn.noncentred import working_response_for
from pyrogrove.utils.findings import Finding

_PRIOR_DRAWS = 100
_MONITORED = (
    "covariate_effect",
    "length_scale",
    "prior_inclusion",
    "diffuse_scale",
    "group_deviation",
    "image_contribution",
)
_MOST_DEVICE_ERROR = 1e-3


class Work(Protocol):
    """What an estimator samples: one fit, or several side by side."""

    @property
    def model(self) -> SVNN: ...

    @property
    def target(self) -> Target: ...

    def waiting_for(self, run: Run) -> str: ...


class Answers(NamedTuple):
    """The draws, reduced to everything that later needs no images."""

    fit: Fit
    slopes: Slopes
    maps: Maps


@dataclass(eq=False)
class ImageRun:
    """`inputs` are the model's arguments on the CPU. Call `aim` first."""

    model: SVNN
    outcome: Outcome
    inputs: list[Any]
    covariates: Covariates | None
    space: Space
    varying: np.ndarray
    rule: EffectRule
    odd_rows: tuple[Finding, ...] = ()
    image_range: ImageRange | tuple[ImageRange | None, ...] | None = None
    #: The same fit on a grid that has the given voxels as nodes. A fit that is extended keeps its grid.
    refined: "Callable[[np.ndarray], ImageRun] | None" = None
    target: ModelTarget = field(init=False)
    _problems: tuple[Finding, ...] = ()
    _latest: tuple[bytes, Answers] | None = None

    def aim(self, backend: Backend, batch_size: int | None, device: str, chains: int) -> None:
        """Set the target that suits the back end. On a GPU, one of its gradients is checked against the CPU's."""
        prior, y = self.model.prior, torch.tensor(self.outcome.coded, dtype=torch.float32)
        inputs = [prior.pool(self.inputs[0]), *self.inputs[1:]]
        exact = batch_size is None or batch_size >= len(y)
        # Steps that a user has fixed are meant for the model as it is written.
        tuned = backend.markov and getattr(backend, "step_size", None) is None
        if exact and tuned and has_marginal(self.model):
            self.target = MarginalTarget(self.model, inputs, y)
        elif exact and tuned and working_response_for(self.model, y) is not None:
            self.target = NonCentredTarget(self.model, inputs, y)
        else:
            self.target = ModelTarget(self.model, inputs, y, batch_size)
        # A GPU holds the images, and autograd's copies of every chain's field.
        where = resolve_device(device, inputs[0].values.nbytes + 32 * chains * prior.units * prior.nodes)
        if where.type != "cpu":
            reference, self.target = self.target, self.target.to(where)
            if not (error := gradient_error(self.target, reference)) <= _MOST_DEVICE_ERROR:
                self._problems = (messages.device_differs(error),)
                warnings.warn(self._problems[0], RuntimeWarning, stacklevel=4)

    def check_same_data(self, given: Outcome, fit: Fit, draws: xr.Dataset) -> None:
        """A fit keeps no images, but the fitted values of its last draws show whether these are the same."""
        advice = "`extend` needs the rows that were fitted, in the same order."
        if len(given.observed) != len(fit.observed):
            raise ValueError(
                f"X has {len(given.observed)} rows, and the fit had {len(fit.observed)}. {advice}"
            )
        classes = [np.asarray(outcome.classes) for outcome in (given, fit.outcome)]
        if not (np.array_equal(given.observed, fit.observed) and np.array_equal(classes[0], classes[1])):
            raise ValueError(f"y is not the outcome of the fit. {advice}")
        found = summarise(self.model, self.outcome, draws.isel(draw=[-1]), self.inputs)["fitted"]
        kept = fit.posterior["fitted"].isel(draw=-1).to_numpy()
        if not np.allclose(found, kept, rtol=1e-6, atol=1e-3 * kept.std()):
            raise ValueError(f"The images or covariates are not those of the fit. {advice}")

    @property
    def features(self) -> np.ndarray:
        """The standardised covariates that a noise may follow. Of lesion volume's terms, the root stands for all."""
        if self.covariates is None:
            return np.zeros((len(self.inputs[0]), 0))
        names, terms = self.covariates.names, self.covariates.of_volume
        return self.inputs[1].numpy()[:, : len(names)] * ~np.isin(names, terms[:1] + terms[2:])

    def summary(self, draws: xr.Dataset) -> Summary:
        """Of any draws, at the training rows."""
        return summarise(self.model, self.outcome, draws, self.target.inputs)

    def waiting_for(self, run: Run) -> str:
        """What has not converged. The maps cost most, so they are made once all else has."""
        awaited = furthest_behind(diagnose(self._fit(run, self.summary(run.draws))))
        return awaited or furthest_behind(diagnose(self.answers(run).fit))

    def answers(self, run: Run) -> Answers:
        mark = run.draws["output_scale_z"].to_numpy().tobytes()
        if self._latest is None or self._latest[0] != mark:
            summary, slopes = summary_and_slopes(self.model, self.outcome, run.draws, self.target.inputs)
            where = self.space, self.varying, self.rule, str(self.target.device)
            maps = summarise_maps(self.model, run.draws, slopes, *where)
            agreement = {"inclusion_agreement": maps.agreement} if run.draws.sizes["chain"] > 1 else {}
            dead = (messages.dead_chain(chain, run.markov) for chain in maps.dead_chains)
            fit = self._fit(run, summary)
            fit = replace(
                fit,
                posterior=with_contributions(
                    fit.posterior, self.model, self.outcome, run.draws, self.target.inputs[0]
                ),
                sample_stats=run.stats.assign_attrs(agreement),
                problems=(*self._problems, *dead),
            )
            self._latest = mark, Answers(fit, slopes, maps)
        return self._latest[1]

    def prior_draws(self) -> xr.Dataset:
        """Named as the posterior's."""
        sites = self.model.sites
        shape, generator = (1, _PRIOR_DRAWS, sum(site_sizes(sites))), torch.Generator().manual_seed(0)
        draws = label(
            sites, split_sites(torch.randn(shape, generator=generator, dtype=self.target.dtype), sites)
        )
        return identified(self.model, self.outcome, self.covariates, draws, self.summary(draws))

    def missed_detail(self, run: Run) -> MissedDetail | None:
        """What a coarse grid has cost."""
        if (grid := self.model.prior.interpolation) is None:
            return None
        fit, _, maps = self.answers(run)
        return missed_detail(fit, maps.inclusion, self.inputs[0], grid, self.space)

    def _fit(self, run: Run, summary: Summary) -> Fit:
        posterior = identified(self.model, self.outcome, self.covariates, run.draws, summary)
        if len(self.space.layers) > 1:
            posterior = posterior.assign_coords(image=list(self.space.layers))
        return Fit(
            self.outcome, posterior, run.stats, run.backend, run.markov, _MONITORED, extendable=run.markov
        )
