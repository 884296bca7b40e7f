"""A methods paragraph for a paper, made from the fit itself, with the items of TRIPOD+AI that a fit knows."""

import platform
from collections.abc import Iterable, Iterator
from importlib.metadata import version

import numpy as np
import pandas as pd

from pyrogrove.analysis.messages import counted, listed, percent, with_article
from pyrogrove.analysis.posterior.fit import SAMPLE_DIMS
from pyrogrove.analysis.report.blocks import Block, Fold, heading
from pyrogrove.analysis.report.outcomes import family_name
from pyrogrove.analysis.report.participants import left_out
from pyrogrove.analysis.report.subject import ImageFacts, Request, Subject
from pyrogrove.analysis.selection.features import FeatureEvidence
from pyrogrove.analysis.validation import WITHOUT
from pyrogrove.models.likelihoods.outcome import central

_WORKS = {
    "Bingham et al. 2019": "Pyro: deep universal probabilistic programming. JMLR 20(28).",
    "Borovitskiy et al. 2020": "Matérn Gaussian processes on Riemannian manifolds. NeurIPS.",
    "Chakraborty, Kamat and Chakraborty 2019": "Bayesian neural tree models for nonparametric regression. "
    "arXiv:1909.00515.",
    "Chen, Fox and Guestrin 2014": "Stochastic gradient Hamiltonian Monte Carlo. ICML.",
    "Chipman, George and McCulloch 1998": "Bayesian CART model search. JASA 93:935.",
    "Chipman, George and McCulloch 2010": "BART: Bayesian additive regression trees. Ann. Appl. Stat. 4:266.",
    "Collins et al. 2024": "TRIPOD+AI statement: updated guidance for reporting clinical prediction models that use "
    "regression or machine learning methods. BMJ, doi:10.1136/bmj-2023-078378.",
    "Hoffman and Gelman 2014": "The No-U-Turn sampler. JMLR 15:1593.",
    "Kang, Reich and Staicu 2018": "Scalar-on-image regression via the soft-thresholded Gaussian process. "
    "Biometrika 105:165.",
    "MacKay 1992": "A practical Bayesian framework for backpropagation networks. Neural Computation 4:448.",
    "Vehtari et al. 2021": "Rank-normalization, folding, and localization: an improved R-hat for assessing "
    "convergence of MCMC. Bayesian Analysis 16:667.",
    "Welling and Teh 2011": "Bayesian learning via stochastic gradient Langevin dynamics. ICML.",
    "Wu, Wu and Kang 2025": "Bayesian scalar-on-image regression with a spatially varying single-layer neural "
    "network prior.",
    "Yiu, Fong, Holmes and Rousseau 2025": "Semiparametric posterior corrections. Journal of the Royal Statistical "
    "Society B 87:1025.",
}
_FOR_AUTHORS = (
    "For TRIPOD+AI (Collins et al. 2024), only the authors can add these items: the aim and context (1–4); the data's "
    "source, dates, setting, eligibility and treatments (5, 6); earlier preprocessing (7); how the outcome and the "
    "predictors were chosen, measured and blinded (8, 9); the reason for the sample size (10); fairness and subgroups "
    "(14, 23); ethics, funding, registration, sharing and patient involvement (17–19); where the saved model can be "
    "had (22); and the discussion (25–27)."
)
_BACK_ENDS = {
    "sghmc": "preconditioned Langevin dynamics with momentum (Chen, Fox and Guestrin 2014)",
    "sgld": "Langevin dynamics (Welling and Teh 2011)",
    "psgld": "preconditioned Langevin dynamics (Welling and Teh 2011)",
    "hmc": "Hamiltonian Monte Carlo",
    "nuts": "the No-U-Turn sampler (Hoffman and Gelman 2014)",
    "svi": "stochastic variational inference",
    "map": "its mode",
    "metropolis": "Metropolis–Hastings",
    "evidence": "Laplace's method (MacKay 1992)",
}


def methods(subject: Subject, request: Request, checks: pd.DataFrame) -> list[Block]:
    """Return the paragraph, what only its authors can add, and the works that it cites. `checks` is from `diagnose`."""
    images = subject.images
    model = _table_model(subject) if images is None else _image_model(subject, images)
    sentences = [
        f"We developed a model to predict {request.outcome or 'the outcome'} in {subject.fit.rows:,} cases from "
        f"{subject.inputs}{model}",
        *_data(subject, request),
        *_outcome_and_groups(subject),
        _sampling(subject, checks),
        *_analyses(subject, request),
        *_predictions(subject, request),
        f"The analysis used {subject.maker} with Pyro {version('pyro-ppl')} (Bingham et al. 2019), PyTorch "
        f"{version('torch')} and ArviZ {version('arviz')}, on Python {platform.python_version()}.",
    ]
    paragraph = " ".join(sentences)
    priors = " ".join(_image_priors(subject, images, request.level)) if images else ""
    cited = f"{paragraph} {priors} {_FOR_AUTHORS}"
    works: list[Block] = [f"{work}. {source}" for work, source in _WORKS.items() if f"({work})" in cited]
    supplement = [Fold("The priors, for a supplement", [priors])] if priors else []
    return [paragraph, *supplement, _FOR_AUTHORS, Fold("References", works)]


def _data(subject: Subject, request: Request) -> Iterator[str]:
    """Say which rows and voxels were left out, and what became of missing values."""
    if counts := left_out(subject, request.study):
        reasons = listed([f"{count:,} {why}" for why, count in counts.items()], len(counts))
        yield f"Of {subject.fit.rows + sum(counts.values()):,} rows, we excluded {reasons}."
    if subject.images is not None:
        space = subject.images.regions.space
        several = space.geometry.noun[1]
        if space.mask_given:
            yield f"The {several} were those of a given mask."
        elif space.sparse and space.geometry.has_background:
            yield f"Rarely lesioned {several} were left out, without regard to the outcome."
        if space.means is not None:
            yield f"Any missing {several} were given their training means."
    if (encoding := subject.encoding) is not None:
        if filled := [encoding.columns[column.position] for column in encoding.used if column.indicator]:
            yield (
                f"Missing values of {listed(filled, 8)} were given the training median, or the training mix of levels, "
                "and were marked by an indicator."
            )
        else:
            yield f"No {encoding.noun} had a missing value."


def _predictions(subject: Subject, request: Request) -> Iterator[str]:
    """Say what the model puts out, and how that was validated."""
    outcome, validation, level = subject.fit.outcome, request.validation, percent(request.level)
    if outcome.classes is not None:
        yield (
            "The model gives each class's probability, and predicts the most probable class. The classes were neither "
            "resampled nor weighted."
        )
    else:
        centre = "median" if outcome.likelihood.predicts_median else "mean"
        yield f"The model predicts the posterior {centre}, with a {level} predictive interval."
    if validation is None:
        yield "No cases were held out for validation."
        return
    scores = [heading(name) for name in validation.scores()]
    baselines = [name for name in validation.compare().index if not name.startswith(WITHOUT)]
    yield (
        f"It was validated internally by {validation.design}, with the whole fit repeated in each training set, and "
        f"was scored by {listed(scores, len(scores))}, and by a calibration plot. Its "
        f"{heading(validation.measure)} was compared with that of linear baselines ({'; '.join(baselines)}) on the "
        f"same splits, with {level} confidence intervals."
    )
    if request.permutation is not None:
        runs = counted(len(request.permutation.null_scores), "run")
        yield f"A permutation test compared its score with {runs} with {request.permutation.null}."


def _outcome_and_groups(subject: Subject) -> Iterator[str]:
    outcome, posterior = subject.fit.outcome, subject.fit.posterior
    plain = outcome.class_count or (outcome.likelihood.is_normal and not outcome.warp)
    if subject.images is None and not plain:
        yield f"The outcome was modelled with {with_article(family_name(outcome))} likelihood."
    if outcome.reason:
        yield f"The likelihood was chosen from the training outcome alone. {outcome.reason}"
    if outcome.warp:
        yield (
            "The warping function was piecewise linear, and mapped the outcome's quantiles to their normal scores. It "
            "was shrunk towards a straight line as far as a simpler model's likelihood favoured, and was fixed before "
            "the fit."
        )
    if "grouping" in posterior.coords:
        yield (
            f"The levels of {' and of '.join(posterior['grouping'].values)} had normal random intercepts, with "
            "log-normal priors on their standard deviations."
        )


def _image_model(subject: Subject, images: ImageFacts) -> str:
    """Return the end of the first sentence, which names the model, and the sentences on its covariates."""
    model, space = images.model, images.regions.space
    text = f" (voxel size {space.geometry.voxel_size})" if space.geometry.voxel_size else ""
    if model.activation is None:
        text += ", using a linear soft-thresholded Gaussian process model (Kang, Reich and Staicu 2018)"
    else:
        units = counted(model.prior.units, f"{model.activation} unit")
        text += f", using a spatially varying neural network (Wu, Wu and Kang 2025) with {units}"
        if model.dense_layers:
            text += f" and dense layers of {', '.join(map(str, model.dense_layers))} units"
    text += f", under {with_article(family_name(subject.fit.outcome))} likelihood"
    text += f" with the {link} link." if (link := subject.settings.get("link")) else "."
    covariates = np.array(subject.fit.posterior.coords.get("covariate", []))
    if linear := [name for name in covariates if name not in images.volume_terms]:
        text += f" These covariates were standardised, and entered the model linearly: {', '.join(linear)}."
    if images.volume_terms:
        text += " The model was adjusted for lesion volume and its square root."
        if model.volume:
            text += " A linear spline in the log volume was added, under a prior whose scale was estimated."
    elif space.sparse:
        text += " Lesion volume was not added as a covariate."
    if images.moderators:
        text += (
            f" The effect of the images{' and of lesion volume' * bool(images.volume_terms)} could vary with "
            f"{listed(images.moderators, 8)}, under a prior that shrank it towards one common map. Differences "
            "were tested by the Benjamini–Hochberg procedure, on the tail probabilities of their corrected posteriors."
        )
    return text


def _image_priors(subject: Subject, images: ImageFacts, level: float) -> Iterator[str]:
    model, layers, kernel = images.model, images.regions.space.layers, subject.settings["kernel"]
    priors, geometry = model.prior.parts, next(iter(layers.values())).geometry
    prior, (one, several) = priors[0], geometry.noun

    def estimated(name: str, unit: str = "", labels: Iterable[str] = layers) -> str:
        quantiles = subject.fit.posterior[name].quantile([0.5, *central(level)], SAMPLE_DIMS)
        found = (
            f"{f'{label}: ' if label else ''}posterior median {middle:.3g}{unit}, {percent(level)} credible interval "
            f"{low:.3g} to {high:.3g}"
            for label, (middle, low, high) in zip(labels, quantiles.values.reshape(3, -1).T, strict=True)
        )
        return f"was estimated ({'; '.join(found)})"

    if isinstance(kernel, str):
        kernel = "Matérn (ν = 1.5)" if kernel == "matern" else kernel.replace("_", " ")
    cited = f" ({prior.basis.reference})" if prior.basis.reference else ""
    yield (
        f"Each weight map had a soft-thresholded Gaussian process prior with the {kernel} kernel, represented by "
        f"{model.prior.functions:,} {prior.basis.description}{cited}."
    )
    if prior.basis.learns_length_scale:
        yield f"Its length scale {estimated('length_scale', geometry.length_unit)}."
    else:
        yield f"Its length scale was fixed at {prior.basis.length_scales[0]:.3g}{geometry.length_unit}."
    if prior.threshold is None:
        yield (
            f"The proportion of {several} with a non-zero weight had a logit-normal prior (median "
            f"{prior.inclusion_median:g}, standard deviation {prior.inclusion_spread:g} on the logit scale), and "
            f"{estimated('prior_inclusion')}."
        )
    else:
        yield f"The threshold was fixed at {prior.threshold:.3g} prior standard deviations."
    yield "All other weights had zero-mean normal priors."
    if len(priors) > 1:
        yield "Each image had its own weight maps, and its share of the units' prior variance was estimated."
    if any(part.scaling_power for part in priors):
        powers = " and ".join(f"{part.scaling_power:.2f}" for part in priors)
        chosen = ", chosen by empirical Bayes" if subject.settings["scaling_power"] == "auto" else ""
        yield f"Each {one} was divided by its standard deviation raised to the power of {powers}{chosen}."
    if model.diffuse:
        parts = ["between levels", "within levels"] if model.diffuse.parts > 1 else [""]
        yield (
            f"A diffuse linear effect of all {several}, with independent normal weights, was added to the predictor. "
            f"Its standard deviation over the images {estimated('diffuse_scale', labels=parts)}. The reported effects "
            "include it, whereas selections and regions concern the effects beyond it."
        )


def _table_model(subject: Subject) -> str:
    """Return the end of the first sentence, which names the model."""
    settings, name = subject.settings, subject.name
    model = "a Bayesian neural network with one hidden layer and zero-mean normal priors on its weights"
    if name.startswith("BNT"):
        model = (
            f"a Bayesian neural tree (Chakraborty, Kamat and Chakraborty 2019), in which trees feed {model}"
        )
    elif name.startswith("BayesianTree"):
        model = "Bayesian CART (Chipman, George and McCulloch 1998)"
        if settings["n_trees"] > 1:
            model = f"a sum of {settings['n_trees']} Bayesian trees (Chipman, George and McCulloch 2010)"
        model += (
            f", in which a node at depth d splits with the prior probability {settings['split_probability']:g} / "
            f"(1 + d)^{settings['depth_penalty']:g}"
        )
    return f", using {name}: {model}."


def _sampling(subject: Subject, checks: pd.DataFrame) -> str:
    fit, sizes = subject.fit, subject.fit.posterior.sizes
    method = _BACK_ENDS.get(fit.backend, fit.backend)
    if not fit.markov:
        return f"The posterior was approximated by {method}."
    text = f"The posterior was sampled by {method}, in {counted(sizes['chain'], 'chain')} of {sizes['draw']:,} draws"
    if subject.images and subject.images.steps:
        warmup, thin, batch = subject.images.steps
        gradients = "full-data gradients" if batch >= fit.rows else f"minibatches of {batch:,} cases"
        text += f", taken {counted(thin, 'step')} apart after {warmup:,} warm-up steps, with {gradients}"
    if checks["r_hat"].isna().all():
        return f"{text}. These draws were too few to judge convergence."
    return (
        f"{text}. Over the monitored quantities, R-hat (Vehtari et al. 2021) was at most "
        f"{checks['r_hat'].max():.2f} and the effective sample size was at least {checks['ess_bulk'].min():.0f}"
        + (", and the run did not pass the convergence checks." if checks.attrs["problems"] else ".")
    )


def _analyses(subject: Subject, request: Request) -> Iterator[str]:
    fdr = request.fdr
    if subject.images is not None:
        yield (
            "Disjoint regions were grown from the places where the posterior draws of the effect peak, until each "
            f"contained a peak with a posterior probability of at least {1 - fdr:g}. The peak had to have a consistent "
            "sign, unless the region was too small to contain a strong peak by chance. This procedure bounds the "
            f"regions' Bayesian false discovery rate by {fdr:g}, and gave "
            f"{counted(len(subject.images.regions), 'region')}."
        )
        if request.atlas is not None and subject.images.corrected:
            yield (
                "The effects of the atlas regions were corrected for shrinkage by a one-step correction of each "
                "posterior draw (Yiu, Fong, Holmes and Rousseau 2025)."
            )
    elif isinstance(subject.evidence, FeatureEvidence):
        rate = f"a Bayesian false discovery rate of {fdr:g}"
        yield f"Features were selected by their posterior inclusion probabilities, at {rate}."
