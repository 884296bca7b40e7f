"""The posterior of an image model."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

import numpy as np
import pandas as pd
import torch
import xarray as xr

from pyrogrove.analysis import messages
from pyrogrove.analysis.effects import Slopes, summarise
from pyrogrove.analysis.explanations.atlases import RegionEffects
from pyrogrove.analysis.explanations.contrasts import EffectDraws
from pyrogrove.analysis.explanations.debiasing import TrainingInputs
from pyrogrove.analysis.explanations.images import explain_images
from pyrogrove.analysis.explanations.results import Explanation
from pyrogrove.analysis.report.subject import ImageFacts
from pyrogrove.analysis.selection.caveats import general_caveats, settings_caveats
from pyrogrove.analysis.selection.inclusion import EffectRule, Maps, summarise_maps
from pyrogrove.analysis.selection.peaks import find_peaks
from pyrogrove.analysis.selection.regions import Regions
from pyrogrove.analysis.selection.voxels import VoxelEvidence
from pyrogrove.datasets.maskers.masking import fewest_lesioned
from pyrogrove.inference.devices import on_device
from pyrogrove.inference.runs import FinalState
from pyrogrove.inputs.images import ImageMasker, NewImages
from pyrogrove.inputs.missing import VoxelGaps, normal_score, over_scenarios
from pyrogrove.models.likelihoods.outcome import Summary, central
from pyrogrove.models.svnn.model import SVNN
from pyrogrove.posteriors.base import Posterior, Question
from pyrogrove.utils.findings import Finding
from pyrogrove.utils.workers import on_cores

_ROWS_AT_ONCE = 2048
_VALUES_AT_ONCE = 2**25


@dataclass(eq=False, repr=False, kw_only=True)
class ImagePosterior(Posterior):
    """The `draws` of the `model`, and the maps that summarise them, which the estimators describe.

    `missed` reports any signal that is too fine for the sampling grid. Chains go on from their `final_state`, which
    files of format 1 lack. Only a private part has the `training` inputs.
    """

    masker: ImageMasker
    model: SVNN
    draws: xr.Dataset
    slopes: Slopes
    rule: EffectRule
    inclusion: np.ndarray
    weight: np.ndarray
    effect: np.ndarray
    effect_sd: np.ndarray
    class_effect: np.ndarray | None
    missed: tuple[Finding, ...]
    final_state: FinalState | None
    training: TrainingInputs | None

    # Predictions at new images.

    def answer(self, question: Question, X: Any, covariates: Any) -> np.ndarray:
        with on_cores(self.options.n_jobs):
            new, gaps, excess = self._read(X, covariates)
            answers = self._reduce(question, new)
            if gaps is not None:
                uncertain = (excess > 0) | (new.table is not None and new.table.uncertain)
                rows = np.union1d(gaps.rows, np.flatnonzero(uncertain))
                step = min(_ROWS_AT_ONCE, max(1, _VALUES_AT_ONCE // new.voxels.shape[1]))
                for start in range(0, len(rows), step):
                    some = rows[start : start + step]
                    answers[some] = question(self._with_gaps_drawn(new, gaps, some, excess[some]), some)
        return answers

    def mean(self, X: Any, covariates: Any) -> np.ndarray:
        with on_cores(self.options.n_jobs):
            new = self._read(X, covariates)[0]
            mean = self._reduce(lambda summary, _: summary["fitted"].mean(0, dtype=float), new)
        # The draws are in single precision, so class probabilities are normalised again.
        return mean / mean.sum(1, keepdims=True) if self.outcome.class_count else mean

    def expected_draws(self, X: Any, covariates: Any) -> np.ndarray:
        with on_cores(self.options.n_jobs):
            new = self._read(X, covariates)[0]
            return self._reduce(lambda summary, _: summary["fitted"].swapaxes(0, 1), new).swapaxes(0, 1)

    def contributions(self, X: Any, covariates: Any, label: Any) -> Explanation:
        masker = self.masker
        with on_cores(self.options.n_jobs):
            inputs = masker.inputs_of(self._read(X, covariates)[0])
            return explain_images(
                self.model, self.outcome, self.draws, masker.space, masker.covariates, inputs, label
            )

    def _read(self, X: Any, covariates: Any) -> tuple[NewImages, VoxelGaps | None, np.ndarray]:
        """Read and check new rows. Also give their gaps in voxels that matter, and how unfamiliar each row is."""
        masker = self.masker
        new = masker.read(X, covariates, self.options.image_columns)
        if masker.image_range is None or masker.sd is None:
            return new, None, np.zeros(len(new.voxels))
        excess = masker.unfamiliarity(new, self.options.allow_odd_rows)
        effect = self.effect[masker.space.mask] * masker.space.voxel_units
        return new, VoxelGaps.of(new, effect, masker.sd, self.outcome.scale), excess

    def _reduce(self, question: Question, new: NewImages) -> np.ndarray:
        inputs, count = self.masker.inputs_of(new), len(new.voxels)
        inputs[0], blocks = self.model.prior.pool(inputs[0]), []
        for rows in torch.arange(count).split(_ROWS_AT_ONCE):
            block = inputs if len(rows) == count else [x[rows] for x in inputs]
            blocks.append(question(self._summary(self.draws, block), rows.numpy()))
        return np.concatenate(blocks)

    def _with_gaps_drawn(
        self, new: NewImages, gaps: VoxelGaps, rows: np.ndarray, excess: np.ndarray
    ) -> Summary:
        volumes = None if new.volumes is None else new.volumes[rows]

        def summary(draws: xr.Dataset, quantile: float) -> Summary:
            encoded = None if new.table is None else new.table.at(rows, np.full(len(rows), quantile))
            inputs = self.masker.inputs(gaps.fill(new.voxels, rows, quantile), encoded, volumes)
            return self._summary(draws, inputs, excess * normal_score(quantile, 5))

        return over_scenarios(self.draws, summary)

    def _summary(self, draws: xr.Dataset, inputs: list[Any], shift: np.ndarray | float = 0.0) -> Summary:
        """Summarise draws with each row's own noise, after adding `shift` to its predictor."""
        pooled = self.model.prior.pool(inputs[0]), *inputs[1:]
        summary = self._on_device(
            lambda where: summarise(self.model, self.outcome, draws, [x.to(where) for x in pooled], shift),
            pooled[0].values.nbytes,
        )
        if self.noise_by_feature is None:
            return summary
        factor = self.noise_by_feature.apply(inputs[1].numpy())
        return {**summary, "noise_factor": np.broadcast_to(factor, summary["fitted"].shape)}

    def _on_device(self, work: Callable[[torch.device], Any], needed: int = 0) -> Any:
        """A model that was fitted on a GPU still answers without one."""
        return on_device(self.options.device if torch.cuda.is_available() else "cpu", needed, work)

    # Maps and regions.

    def maps(self, rule: EffectRule) -> Maps:
        known = self.model, self.draws, self.slopes, self.masker.space, self.masker.varying
        with on_cores(self.options.n_jobs):
            return self._on_device(partial(summarise_maps, *known, rule))

    def evidence(self, smallest_effect: float | None = None) -> VoxelEvidence:
        space, rule, inclusion = self.masker.space, self.rule, self.inclusion
        if smallest_effect is not None:
            rule = replace(rule, smallest_effect=smallest_effect)
            inclusion = space.unmask(self.maps(rule).inclusion)
        return VoxelEvidence(space, inclusion, self.weight, self.effect, self.effect_sd, rule, self.caveats)

    def regions(self, fdr: float) -> Regions:
        masker, sd = self.masker, self.masker.sd
        if sd is None:  # the variance of a rare lesion is about its mean
            sd = np.sqrt(masker.centre.clip(0)) if masker.space.sparse else np.ones(len(masker.centre))
        with on_cores(self.options.n_jobs):
            peaks = self._on_device(
                partial(find_peaks, self.model, self.draws, self.slopes, masker.space, sd * masker.varying)
            )
        effects = self.effect[None] if self.class_effect is None else self.class_effect
        return Regions._from_peaks(peaks, fdr, effects, masker.space, self.outcome)

    def region_effects(self, atlas: Any, level: float, by: str | None = None) -> pd.DataFrame:
        central(level)
        return self.effect_draws(atlas, by).table(level, by)

    def effect_draws(self, atlas: Any, by: str | None = None, compared: bool = False) -> EffectDraws:
        masker, space = self.masker, self.masker.space
        levels = None if by is None else masker.levels_of(by, self.fit.rows)
        change = masker.varying * (masker.whole_lesion if space.sparse else 1.0 / space.voxel_units)
        sizes = np.hypot(self.effect, self.effect_sd)[space.mask] * space.voxel_units
        known = self.model, self.fit, self.draws, self.slopes, space, masker.covariates, self.training
        with on_cores(self.options.n_jobs):
            return RegionEffects(*known, masker.centre, change, sizes, compared).of(atlas, levels)

    def outcome_sd(self) -> float:
        """Give the outcome's standard deviation on the scale of its effects, which under a link is a latent one.

        It is NaN for more than two classes, and without the training rows.
        """
        outcome, family = self.outcome, self.outcome.likelihood
        if self.training is None or family.outputs > 1:
            return np.nan
        if outcome.effect_scale() == "the outcome":
            return float(outcome.numbers.std(ddof=1))
        variance = outcome.ask(
            lambda x, latent: x[..., 0].var(1) + family.residual_variance(latent), self.fit.summary
        )
        return outcome.scale * float(variance.mean().sqrt())

    @property
    def avoidable_caveats(self) -> tuple[Finding, ...]:
        """The caveats on a selection that other settings would remove."""
        return (*settings_caveats(self.fit, self.model.prior), *self.missed)

    @property
    def caveats(self) -> tuple[Finding, ...]:
        return (*general_caveats(self.masker.space), *self.avoidable_caveats)

    def image_facts(self, fdr: float) -> ImageFacts:
        masker, state, lesioned = self.masker, self.final_state, None
        if masker.space.sparse and masker.nonzero is not None:
            # More lesions touch a large voxel than any one point in it, so they are counted from the mean image.
            common = masker.nonzero >= fewest_lesioned(self.fit.rows)
            lesioned = common * self.fit.rows * masker.centre / masker.whole_lesion
        return ImageFacts(
            self.model,
            self.regions(fdr),
            cache(self.region_effects),  # the command line asks for its table and for the report
            self.training is not None,
            masker.covariates.volume_names if masker.covariates else [],
            lesioned,
            None if state is None else (state.warmup, state.thin, state.batch_size),
            self.avoidable_caveats,
            masker.moderators,
        )

    def described_inputs(self) -> tuple[str, tuple[Finding, ...]]:
        masker, grid = self.masker, self.model.prior.interpolation
        notes = list(masker.space.notes)
        if grid is not None:
            notes.append(masker.space.geometry.describe_nodes(grid.pooling.shape[0], grid.steps))
            if len(grid.fine):
                notes.append(messages.refined_grid(len(grid.fine), masker.space.geometry.noun[1]))
        notes += masker.encoding.notes if masker.encoding else ()
        notes += self._noise_notes(masker.covariates and masker.covariates.names)
        return masker.space.description, tuple(notes)
