"""What the networks and the neural trees share: a fitted `Pipeline`."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from pyrogrove.analysis import messages
from pyrogrove.analysis.posterior.fit import Fit
from pyrogrove.estimators.tabular import PRIOR_DRAWS, TabularEstimator, label_rows
from pyrogrove.inference.stack.pipeline import Feed, Pipeline
from pyrogrove.inference.trees.mixed import Mixed
from pyrogrove.inference.trees.terms import TermDraws
from pyrogrove.models.likelihoods.outcome import Outcome, Summary


class PipelineEstimator(TabularEstimator):
    """An estimator whose last stage is networks."""

    _pipeline: Pipeline | Mixed | None

    def _draws(self, x: np.ndarray) -> Summary:
        return self._fitted_pipeline.draws(x)

    @property
    def _fitted_pipeline(self) -> Pipeline | Mixed:
        if self._pipeline is None:
            raise ValueError(
                "This neural tree was fitted before version 0.3.0, so its learners hold training rows, and they are "
                "in its private part. Load it with that part, or fit it again for a model that predicts without it."
            )
        return self._pipeline

    def _finish(
        self,
        pipeline: Pipeline,
        feed: Feed,
        outcome: Outcome,
        rng: np.random.Generator,
        p: float | None,
        chains: int = 1,
    ) -> Fit:
        """Keep the pipeline, given its `feed` at the training rows and any geometric prior on its width."""

        def labelled(own: Pipeline, count: int) -> xr.Dataset:
            return label_rows(
                outcome, count, own.summarise(feed) | {"hidden_units": own.networks.hidden_units}
            )

        self._pipeline = pipeline
        self._prior = labelled(pipeline.prior(PRIOR_DRAWS, rng, p), 1)
        return _by_evidence(outcome, labelled(pipeline, chains), [pipeline])

    def _finish_mixed(
        self,
        mixed: Mixed,
        feeds: Sequence[Feed],
        x: np.ndarray,
        rng: np.random.Generator,
        p: float | None,
        chains: int = 1,
    ) -> Fit:
        """As `_finish`, for a model whose stages are pipelines. `x` are the training rows."""

        def labelled(own: Mixed, count: int) -> xr.Dataset:
            stages: tuple[Any, ...] = own.stages
            summary = own.summarise([stage.fed(feed) for stage, feed in zip(stages, feeds, strict=True)], x)
            return self._label_mixed(own, count, summary | {"hidden_units": stages[0].networks.hidden_units})

        pipelines: tuple[Any, ...] = mixed.stages
        unseen = (
            TermDraws.prior(mixed.task_likelihood, own.intercepts, PRIOR_DRAWS, rng) for own in mixed.terms
        )
        prior = replace(
            mixed, stages=tuple(own.prior(PRIOR_DRAWS, rng, p) for own in pipelines), terms=tuple(unseen)
        )
        self._pipeline, self._prior = mixed, labelled(prior, 1)
        return _by_evidence(mixed.outcome, labelled(mixed, chains), pipelines)


def _by_evidence(outcome: Outcome, posterior: xr.Dataset, pipelines: Sequence[Pipeline]) -> Fit:
    problems = tuple(
        messages.unsettled_network(width) for own in pipelines for width in own.networks.unsettled
    )
    return Fit(outcome, posterior, xr.Dataset(), "evidence", markov=False, problems=problems)
