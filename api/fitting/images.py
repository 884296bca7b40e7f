"""The way from an image study to its posterior: bind the model to a target, sample it, and summarise the draws."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
import xarray as xr

from pyrogrove.analysis import messages
from pyrogrove.analysis.effects import (
    Slopes,
    for_new_rows,
    identified,
    summarise,
    summary_and_slopes,
    with_contributions,
)
from pyrogrove.analysis.explanations.debiasing import TrainingInputs
from pyrogrove.analysis.posterior.diagnostics import diagnose, least_converged
from pyrogrove.analysis.posterior.fit import Fit
from pyrogrove.analysis.selection.inclusion import EffectRule, Maps, summarise_maps
from pyrogrove.analysis.selection.resolution import MissedDetail, missed_detail
from pyrogrove.fitting.image_models import build_model
from pyrogrove.fitting.noise import with_varying_noise
from pyrogrove.fitting.run_length import check_memory, choose_batch_size, plan_run
from pyrogrove.inference.backend import Backend
from pyrogrove.inference.devices import on_device
from pyrogrove.inference.loop import Loop
from pyrogrove.inference.runs import Run, label
from pyrogrove.inference.sampling import resolve_backend
from pyrogrove.inference.targets import MarginalTarget, ModelTarget, NonCentredTarget, gradient_error
from pyrogrove.inputs.images import ImageStudy
from pyrogrove.models.likelihoods.outcome import Summary
from pyrogrove.models.sites import site_sizes, split_sites
from pyrogrove.models.spatial.coarsening import NO_VOXELS
from pyrogrove.models.svnn.marginal import has_marginal
from pyrogrove.models.svnn.model import SVNN
from pyrogrove.models.svnn.noncentred import working_response_for
from pyrogrove.posteriors.images import ImagePosterior
from pyrogrove.utils.findings import Finding, warn

_PRIOR_DRAWS = 100
_REFINEMENTS = 3  # of the sampling grid, at most
_MOST_DEVICE_ERROR = 1e-3
_MONITORED = (
    "covariate_effect",
    "length_scale",
    "prior_inclusion",
    "diffuse_scale",
    "moderator_scale",
    "group_deviation",
    "image_contribution",
)


class Goal(ABC):
    """What a fit is for, if it need not wait until everything has converged."""

    @abstractmethod
    def rule(self, sampler: "ImageSampler", settings: Any) -> Callable[[Run], str]:
        """Return a function that says what a run is still waiting for, or "" if it has settled."""


def fit_images(
    study: ImageStudy, settings: Any, draw_seed: Callable[[], int | None], goal: Goal | None = None
) -> ImagePosterior:
    """Sample, and sample again on a finer grid for as long as the residuals show detail that the grid cannot hold.

    `settings` has an image estimator's parameters. With a `goal`, the chains stop when that alone has settled.
    """
    checkpoints = [settings.checkpoint] + [
        settings.checkpoint and Path(f"{settings.checkpoint}.{turn + 1}").expanduser()
        for turn in range(_REFINEMENTS)
    ]
    fine = NO_VOXELS
    for turn, checkpoint in enumerate(checkpoints):
        sampler = ImageSampler.for_study(study, settings, fine)
        rule = goal.rule(sampler, settings) if goal else sampler.waiting_for
        run, missed = sampler.on_device(
            settings, partial(_start, sampler, settings, rule, goal is not None, checkpoint, draw_seed())
        )
        if missed is None or turn == _REFINEMENTS:
            break
        fine = missed.voxels
    for path in filter(None, checkpoints[1 : turn + 1]):
        path.unlink(missing_ok=True)
    with _checkpoint_on_interrupt(run):
        return sampler.posterior(run, missed)


def _start(
    sampler: "ImageSampler",
    settings: Any,
    rule: Callable[[Run], str],
    split: bool,
    checkpoint: Any,
    seed: int | None,
) -> Run:
    length, until = plan_run(settings, sampler.model, sampler.target, rule, split)
    loop = Loop(sampler.target, resolve_backend(settings.inference), settings.progress, checkpoint)
    run = loop.start(settings.chains, length, seed, until)
    if split and loop.awaited:
        sampler.problems += (messages.not_settled(loop.awaited, loop.done.t),)
    return run


def extend_chains(
    before: ImagePosterior, study: ImageStudy, draws: int, settings: Any, checkpoint: Any
) -> ImagePosterior:
    """Add so many `draws` to each chain, on the same grid."""
    state, chains = before.final_state, before.draws.sizes["chain"]
    assert state is not None
    _check_same_data(before, study)
    sampler = ImageSampler(replace(study, outcome=before.outcome), before.model, before.rule)
    sampler.bind(state.backend, state.batch_size)
    sampler.target.batch_size = state.batch_size  # it has been evened out once already
    check_memory(before.model, sampler.target, chains, before.draws.sizes["draw"] + draws)

    def extend() -> Run:
        loop = Loop(sampler.target, state.backend, settings.progress, checkpoint)
        return loop.extend(state, before.draws, before.fit.sample_stats, draws)

    run, missed = sampler.on_device(settings, extend)
    with _checkpoint_on_interrupt(run):
        return sampler.posterior(run, missed)


@contextmanager
def _checkpoint_on_interrupt(run: Run) -> Iterator[None]:
    """If the user interrupts the work on the draws, they are kept in the checkpoint."""
    try:
        yield
    except KeyboardInterrupt as interrupt:
        run._rescue(interrupt)
        raise


def _check_same_data(before: ImagePosterior, study: ImageStudy) -> None:
    """The fitted values of the last draws show whether these are the images of the fit."""
    given, fitted = study.outcome, before.outcome
    advice = "`extend` needs the rows that were fitted, in the same order."
    if len(given.observed) != len(fitted.observed):
        raise ValueError(
            f"X has {len(given.observed)} rows, and the fit had {len(fitted.observed)}. {advice}"
        )
    same_classes = np.array_equal(np.asarray(given.classes), np.asarray(fitted.classes))
    if not (same_classes and np.array_equal(given.observed, fitted.observed)):
        raise ValueError(f"y is not the outcome of the fit. {advice}")
    found = summarise(before.model, fitted, before.draws.isel(draw=[-1]), study.inputs)["fitted"]
    kept = before.fit.posterior["fitted"].isel(draw=-1).to_numpy()
    if not np.allclose(found, kept, rtol=1e-6, atol=1e-3 * kept.std()):
        raise ValueError(f"The images or covariates are not those of the fit. {advice}")


def _steps_of(run: Run) -> range:
    """Give the step at which each draw was made, which identifies it while a run grows and is thinned."""
    assert run._final_state is not None
    warmup, thin = run._final_state.warmup, run._final_state.thin
    return range(warmup + thin, warmup + thin * (run.draws.sizes["draw"] + 1), thin)


class _Summaries(NamedTuple):
    """The draws of a run, reduced to what later needs no images."""

    fit: Fit
    slopes: Slopes
    maps: Maps


@dataclass(eq=False)
class ImageSampler:
    """A `model` with its `study`. Once `bind` has set the `target`, it judges and summarises runs of that target."""

    study: ImageStudy
    model: SVNN
    rule: EffectRule
    target: ModelTarget = field(init=False)
    problems: tuple[Finding, ...] = ()
    _seen: dict[int, list[dict[str, np.ndarray]]] = field(default_factory=dict)
    _latest: tuple[range, _Summaries] | None = None

    @classmethod
    def for_study(cls, study: ImageStudy, settings: Any, fine: np.ndarray = NO_VOXELS) -> "ImageSampler":
        """Build the model that the `settings` describe, with a node of its grid at each of the `fine` voxels."""
        batch_size = choose_batch_size(settings, study)
        model, outcome = build_model(study, settings, fine, batch_size)
        sampler = cls(replace(study, outcome=outcome), model, EffectRule())
        sampler.bind(resolve_backend(settings.inference), batch_size)
        return sampler

    def bind(self, backend: Backend, batch_size: int | None) -> None:
        """Set the target that suits the back end, on the CPU."""
        prior, y = self.model.prior, torch.tensor(self.study.outcome.coded, dtype=torch.float32)
        inputs = [prior.pool(self.study.inputs[0]), *self.study.inputs[1:]]
        exact = batch_size is None or batch_size >= len(y)
        # A step size that the user has fixed is meant for the model as it is written.
        tuned = backend.markov and getattr(backend, "step_size", None) is None
        if exact and tuned and has_marginal(self.model):
            self.target = MarginalTarget(self.model, inputs, y)
        elif exact and tuned and working_response_for(self.model, y) is not None:
            self.target = NonCentredTarget(self.model, inputs, y)
        else:
            self.target = ModelTarget(self.model, inputs, y, batch_size)

    def on_device(self, settings: Any, sample: Callable[[], Run]) -> tuple[Run, MissedDetail | None]:
        """Move the target to the device, and `sample` and summarise there. A GPU's gradient is checked first."""
        reference, prior = self.target, self.model.prior

        def work(where: torch.device) -> tuple[Run, MissedDetail | None]:
            self.target, self.problems, self._seen, self._latest = reference, (), {}, None
            if where.type != "cpu":
                self.target = reference.to(where)
                if not (error := gradient_error(self.target, reference)) <= _MOST_DEVICE_ERROR:
                    self.problems = (messages.device_differs(error),)
                    warn(self.problems[0], RuntimeWarning)
            run = sample()
            with _checkpoint_on_interrupt(run):
                return run, self.missed_detail(run)

        # A GPU holds the images, and the sampler's and autograd's copies of each chain's sites, fields and activations.
        each = 16 * reference.size + 12 * prior.units * (prior.nodes + 2 * reference.batch_size)
        return on_device(
            settings.device, reference.inputs[0].values.nbytes + 4 * settings.chains * each, work
        )

    def waiting_for(self, run: Run) -> str:
        """Say what has not converged. Scalars cost least and mix slowest, so they come first, and the maps last."""
        fit = self._fit(run, self._fitted(run)[0])
        awaited = least_converged(diagnose(fit, only_scalars=True)) or least_converged(diagnose(fit))
        return awaited or least_converged(diagnose(self.summaries(run).fit))

    def missed_detail(self, run: Run) -> MissedDetail | None:
        """Test the residuals for a signal that is finer than the sampling grid."""
        grid, (fit, _, maps) = self.model.prior.interpolation, self.summaries(run)
        if grid is None:
            return None
        return missed_detail(fit, maps.inclusion, self.study.inputs[0], grid, self.study.masker.space)

    def posterior(self, run: Run, missed: MissedDetail | None) -> ImagePosterior:
        study, space = self.study, self.study.masker.space
        fit, slopes, maps = self.summaries(run)
        fit, noise = with_varying_noise(
            replace(fit, problems=(*self.problems, *fit.problems)), self._noise_features()
        )
        effect = study.outcome.scale * maps.effect / space.voxel_units
        effect_sd = study.outcome.scale * maps.effect_sd / space.voxel_units
        strongest = np.abs(effect).argmax(0), np.arange(effect.shape[1])
        return ImagePosterior(
            masker=study.masker,
            model=self.model,
            fit=fit,
            prior=self._prior_draws(),
            noise_by_feature=noise,
            draws=for_new_rows(self.model, run.draws, study.inputs),
            slopes=slopes,
            rule=self.rule,
            inclusion=space.unmask(maps.inclusion),
            weight=space.unmask(maps.weight),
            effect=space.unmask(effect[strongest]),
            effect_sd=space.unmask(effect_sd[strongest]),
            class_effect=space.unmask(effect) if len(effect) > 1 else None,
            missed=() if missed is None else (missed.finding,),
            final_state=run._final_state if run.markov else None,
            training=TrainingInputs.of(self.model, *study.inputs),
        )

    def _noise_features(self) -> np.ndarray:
        """Give the covariates that the noise may follow. Of the terms in lesion volume, its root stands for all."""
        covariates = self.study.masker.covariates
        if covariates is None:
            return self.study.fixed
        terms = covariates.volume_names
        return self.study.fixed * ~np.isin(covariates.names, terms[:1] + terms[2:])

    def _fitted(self, run: Run) -> tuple[Summary, Slopes]:
        """Summarise the draws at the training rows. Each is summarised once, however many checks then read it."""
        steps, chains = _steps_of(run), run.draws.sizes["chain"]
        if new := [step for step in steps if step not in self._seen]:
            draws = run.draws.isel(draw=slice(steps.index(new[0]), None))
            summary, slopes = summary_and_slopes(self.model, self.study.outcome, draws, self.target.inputs)
            for at, step in enumerate(new):
                every = slice(at, None, len(new))
                self._seen[step] = [
                    {name: x[every].copy() for name, x in own.items()} for own in (summary, vars(slopes))
                ]
            self._seen = {step: self._seen[step] for step in steps}
        summary, joined = (
            {
                name: np.stack([x[name] for x in own], 1).reshape(
                    chains * len(steps), *own[0][name].shape[1:]
                )
                for name in own[0]
            }
            for own in zip(*(self._seen[step] for step in steps), strict=True)
        )
        return summary, Slopes(**joined)

    def summaries(self, run: Run) -> _Summaries:
        """The last convergence check has made these already, so the latest are kept."""
        key = _steps_of(run)
        if self._latest is not None and self._latest[0] == key:
            return self._latest[1]
        model, outcome, masker = self.model, self.study.outcome, self.study.masker
        summary, slopes = self._fitted(run)
        maps = summarise_maps(
            model, run.draws, slopes, masker.space, masker.varying, self.rule, self.target.device
        )
        agreement = {"inclusion_agreement": maps.agreement} if run.draws.sizes["chain"] > 1 else {}
        fit = self._fit(run, summary)
        fit = replace(
            fit,
            posterior=with_contributions(fit.posterior, model, outcome, run.draws, self.target.inputs[0]),
            sample_stats=run.stats.assign_attrs(agreement),
            problems=tuple(messages.dead_chain(chain, run.markov) for chain in maps.dead_chains),
        )
        self._latest = key, _Summaries(fit, slopes, maps)
        return self._latest[1]

    def _prior_draws(self) -> xr.Dataset:
        sites, generator = self.model.sites, torch.Generator().manual_seed(0)
        flat = torch.randn(
            (1, _PRIOR_DRAWS, sum(site_sizes(sites))), generator=generator, dtype=self.target.dtype
        )
        draws = label(sites, split_sites(flat, sites))
        model, outcome = self.model, self.study.outcome
        return identified(
            model,
            outcome,
            self.study.masker.covariates,
            draws,
            summarise(model, outcome, draws, self.study.inputs),
        )

    def _fit(self, run: Run, summary: Summary) -> Fit:
        outcome, masker = self.study.outcome, self.study.masker
        posterior = identified(self.model, outcome, masker.covariates, run.draws, summary)
        if masker.space.image_names:
            posterior = posterior.assign_coords(image=list(masker.space.image_names))
        return Fit(outcome, posterior, run.stats, run.backend, run.markov, _MONITORED, extendable=run.markov)
