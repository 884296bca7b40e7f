"""What a fitted image estimator answers: regions, selections and explanations."""

import warnings
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from pyrogrove.analysis import messages
from pyrogrove.analysis.effects import Slopes
from pyrogrove.analysis.explanations.atlases import RegionEffects
from pyrogrove.analysis.explanations.debiasing import TrainingInputs
from pyrogrove.analysis.explanations.images import explain_images
from pyrogrove.analysis.explanations.results import Explanation
from pyrogrove.analysis.report.subject import ImageFacts
from pyrogrove.analysis.selection.caveats import own_caveats, standing_caveats
from pyrogrove.analysis.selection.fdr import check_fdr
from pyrogrove.analysis.selection.inclusion import EffectRule, Maps, summarise_maps
from pyrogrove.analysis.selection.peaks import find_peaks
from pyrogrove.analysis.selection.regions import Regions
from pyrogrove.analysis.selection.voxels import Selection, VoxelEvidence
from pyrogrove.datasets.images.masking import fewest_lesioned
from pyrogrove.estimators.image_predictions import ImagePredictions
from pyrogrove.estimators.outcomes import noise_notes
from pyrogrove.inference.runs import FinalState
from pyrogrove.utils.findings import Finding
from pyrogrove.utils.workers import one_thread

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class ImageAnswers(ImagePredictions):
    """The methods of an image estimator that read its draws. The fit sets all that is declared here."""

    inclusion_probability_: np.ndarray
    weight_probability_: np.ndarray
    effect_sd_: np.ndarray
    _slopes: Slopes
    _rule: EffectRule
    _missed: tuple[Finding, ...]
    _ending: FinalState | None
    #: In how many training images each voxel is not zero. Files of format 1 lack it.
    _nonzero: np.ndarray | None
    #: Only the private part has these, and files of formats 1 and 2 do not.
    _training: TrainingInputs | None = None

    def explain(self, X: Any, covariates: Any = None, *, label: Any = None) -> Explanation:
        """For each image, a map of what its voxels add to its prediction, with the posterior deviation.

        The baseline is the prediction for the mean training image, or for lesion maps an empty one, at the mean
        covariates. Where the model is adjusted for lesion volume, a map holds that fixed, and what the volume adds is
        among the `covariates`. A classifier explains the probability of `label`: left out, of the second of two
        classes, or of each row's most probable among more.
        """
        check_is_fitted(self)
        with one_thread():
            inputs = self._new_inputs(X, covariates)
            known = self.model_, self._fit.outcome, self.draws_, self.space_, self._covariates
            return explain_images(*known, inputs, label)

    def find_regions(self, fdr: float = 0.05) -> Regions:
        """Disjoint regions, each as small as the draws allow, of which a share `fdr` at most is expected to be false.

        A region claims that an effect peaks somewhere inside it, not that all its voxels matter. So it can be
        found where neighbouring voxels vary together and `select` is sure of none of them.
        """
        check_is_fitted(self)
        check_fdr(fdr)
        self._warn_of_caveats()
        return self._regions(fdr)

    def _regions(self, fdr: float) -> Regions:
        deviation = self._deviation
        if deviation is None:  # a rare lesion's variance is about its mean
            deviation = np.sqrt(self._centre.clip(0)) if self.space_.sparse else np.ones(len(self._centre))
        where = self.space_, deviation * self._varying, self._device_for(0)
        with one_thread():
            peaks = find_peaks(self.model_, self.draws_, self._slopes, *where)
        effects = getattr(self, "class_effect_", self.effect_[None])
        return Regions._from_peaks(peaks, fdr, effects, self.space_, self._fit.outcome)

    def region_effects(self, atlas: Any, level: float = 0.9) -> pd.DataFrame:
        """For each region of `atlas` that holds voxels of the model, the effect of one unit more throughout it.

        For lesion maps that is a lesion of just this region, against none; for other images, the mean slope. All
        other voxels and the covariates are held fixed. So is lesion volume where the model is adjusted for it: the
        effect is then what the place adds to that of any lesion as large.

        The columns are its `label`, `name` and `voxels`; the `effect`, with the central interval from `lower` to
        `upper`; the `sign_probability` of its more probable sign; and the `level`. With more than two classes there
        is a row for each `class`. `atlas` is as for `Selection.table`.

        The effects are corrected for the prior's shrinkage, which takes the training images in the model's private
        part. Without them the table has only a `shrunken_effect`, which lies too near zero.
        """
        check_is_fitted(self)
        if self._training is None:
            warnings.warn(messages.uncorrected_effects(self._fit.digest is not None), stacklevel=2)
        return self._region_effects(atlas, level)

    @property
    def _whole_lesion(self) -> np.ndarray:
        """The value of each voxel of a lesion map that is wholly lesioned, as the model reads it."""
        marks = np.array([own.mark if own else 1.0 for own in self._image_ranges])
        return marks[self.space_.voxel_layers] / self.space_.voxel_units

    def _region_effects(self, atlas: Any, level: float) -> pd.DataFrame:
        space = self.space_
        change = self._varying * (self._whole_lesion if space.sparse else 1.0 / space.voxel_units)
        sizes = np.hypot(self.effect_, self.effect_sd_)[space.mask] * space.voxel_units
        known = self.model_, self._fit, self.draws_, self._slopes, space, self._covariates, self._training
        with one_thread():
            return RegionEffects(*known, self._centre, change, sizes).table(atlas, level)

    @property
    def _doubts(self) -> tuple[Finding, ...]:
        """The caveats that other settings would remove."""
        return (*own_caveats(self._fit, self.model_.prior), *self._missed)

    def _warn_of_caveats(self) -> None:
        for caveat in self._doubts:
            warnings.warn(caveat, stacklevel=3)

    def _maps(self, rule: EffectRule) -> Maps:
        where = self.space_, self._varying, rule, str(self._device_for(0))
        with one_thread():
            return summarise_maps(self.model_, self.draws_, self._slopes, *where)

    def select(
        self, fdr: float = 0.05, *, stage: str = "effect", smallest_effect: float | None = None
    ) -> Selection:
        """The most voxels that can be selected while the expected share of false ones is at most `fdr`.

        At the `stage` "effect", a draw counts a voxel whose effect variation is at least `smallest_effect`
        (a third) of the peak of its own cluster. The stage "weight" is the paper's first: it counts any
        weight that is not zero, and is a screen that takes in a halo around every true region.
        """
        check_is_fitted(self)
        if stage not in ("effect", "weight"):
            raise ValueError(f"stage must be 'effect' or 'weight'; got {stage!r}.")
        if smallest_effect is not None and (stage == "weight" or not 0 < smallest_effect < 1):
            raise ValueError(
                f"smallest_effect lies between 0 and 1, at the stage 'effect'; got {smallest_effect!r}."
            )
        self._warn_of_caveats()
        evidence = self._evidence()
        if smallest_effect is not None:
            rule = replace(self._rule, smallest_effect=smallest_effect)
            evidence = replace(evidence, inclusion=self.space_.unmask(self._maps(rule).inclusion), rule=rule)
        return evidence.screen(fdr) if stage == "weight" else evidence.select(fdr)

    @property
    def selection_caveats_(self) -> tuple[Finding, ...]:
        """What a reader of the selected regions must know about this fit."""
        check_is_fitted(self)
        return (*standing_caveats(self.space_), *self._doubts)

    def _evidence(self) -> VoxelEvidence:
        maps = self.inclusion_probability_, self.weight_probability_, self.effect_, self.effect_sd_
        return VoxelEvidence(self.space_, *maps, self._rule, self.selection_caveats_)

    def _image_facts(self, fdr: float) -> ImageFacts:
        ending, lesioned = self._ending, None
        if (
            self.space_.sparse and self._nonzero is not None
        ):  # a large voxel is touched by more than any point in it
            common = self._nonzero >= fewest_lesioned(self._fit.rows)
            lesioned = common * self._fit.rows * self._centre / self._whole_lesion
        steps = None if ending is None else (ending.warmup, ending.thin, ending.batch_size)
        return ImageFacts(
            self.model_,
            self._regions(fdr),
            self._region_effects,
            self._training is not None,
            self._covariates.of_volume if self._covariates else [],
            lesioned,
            steps,
            self._doubts,
        )

    def _described_inputs(self) -> tuple[str, tuple[Finding, ...]]:
        encoding, space, grid = self._table_encoding, self.space_, []
        if (coarse := self.model_.prior.interpolation) is not None:
            nodes, on_mesh = coarse.pooling.shape[0], space.grid.surface is not None
            grid = [messages.coarse_mesh(nodes) if on_mesh else messages.coarse_grid(nodes, coarse.steps)]
            grid += [messages.refined_grid(len(coarse.fine), space.geometry.noun[1])] * bool(len(coarse.fine))
        images = f" of {len(space.layers)} images ({', '.join(space.layers)})" * (len(space.layers) > 1)
        inputs = f"{space.mask.sum():,} {space.geometry.noun[1]}{images}"
        noise = noise_notes(self._noise_by_feature, self._covariates and self._covariates.names)
        return inputs, (*space.notes, *grid, *(encoding.notes if encoding else ()), *noise)

    def plot_maps(self, truth: np.ndarray | None = None, *, fdr: float = 0.05) -> "Figure":
        """The mean effect, inclusion probability and selection, with the outline of `truth` if it is known."""
        from pyrogrove.analysis.plots.maps import Share, plot_maps

        selected = self.select(fdr).mask
        maps: dict[str, Any] = {
            "Mean effect": self.effect_,
            "Inclusion probability": Share(self.inclusion_probability_),
            f"Selected at FDR {fdr:g}": selected,
        }
        return plot_maps(maps, self.space_, truth)
