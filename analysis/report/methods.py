"""A methods paragraph for a paper, made from the fit itself, with the works that it cites."""

import platform
from importlib.metadata import version
from typing import Any

import numpy as np
import pandas as pd

from pyrogrove.analysis.messages import percent
from pyrogrove.analysis.report.page import Block
from pyrogrove.analysis.report.subject import ImageFacts, Request, Subject
from pyrogrove.analysis.report.tables import counted
from pyrogrove.analysis.selection.features import FeatureEvidence
from pyrogrove.models.likelihoods import Gaussian
from pyrogrove.models.likelihoods.outcome import central
from pyrogrove.models.spatial.joint import JointPrior
from pyrogrove.models.spatial.spectral import SpectralBasis

_WORKS = {
    "Bingham et al. 2019": "Pyro: deep universal probabilistic programming. JMLR 20(28).",
    "Borovitskiy et al. 2020": "Matérn Gaussian processes on Riemannian manifolds. NeurIPS.",
    "Chakraborty, Kamat and Chakraborty 2019": "Bayesian neural tree models for nonparametric regression. "
    "arXiv:1909.00515.",
    "Chen, Fox and Guestrin 2014": "Stochastic gradient Hamiltonian Monte Carlo. ICML.",
    "Chipman, George and McCulloch 1998": "Bayesian CART model search. JASA 93:935.",
    "Chipman, George and McCulloch 2010": "BART: Bayesian additive regression trees. Ann. Appl. Stat. 4:266.",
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
_BACK_ENDS = {
    "sghmc": ("preconditioned Langevin dynamics with momentum", "Chen, Fox and Guestrin 2014"),
    "sgld": ("Langevin dynamics", "Welling and Teh 2011"),
    "psgld": ("preconditioned Langevin dynamics", "Welling and Teh 2011"),
    "hmc": ("Hamiltonian Monte Carlo", None),
    "nuts": ("the No-U-Turn sampler", "Hoffman and Gelman 2014"),
    "svi": ("stochastic variational inference", None),
    "map": ("its mode", None),
    "metropolis": ("Metropolis–Hastings", None),
    "evidence": ("Laplace's method", "MacKay 1992"),
}


class _Citations(set[str]):
    def __call__(self, work: str | None) -> str:
        """The words that cite a work, which is then listed."""
        if work is None:
            return ""
        self.add(work)
        return f" ({work})"


def methods(subject: Subject, request: Request, checks: pd.DataFrame) -> list[Block]:
    """The paragraph, and a line for each work. `checks` is the table of `diagnose`."""
    cite, images = _Citations(), subject.images
    model = _table_model(subject, cite) if images is None else _image_model(subject, images, cite)
    sentences = [
        f"We predicted {request.outcome or 'the outcome'} in {subject.fit.rows:,} cases from {model}",
        *_outcome_and_groups(subject),
        *([_image_priors(subject, images, request.level, cite)] if images else []),
        _sampling(subject, checks, cite),
        *_claims(subject, request, cite),
        f"The analysis used {subject.maker} with Pyro {version('pyro-ppl')}{cite('Bingham et al. 2019')}, PyTorch "
        f"{version('torch')} and ArviZ {version('arviz')}, on Python {platform.python_version()}.",
    ]
    return [" ".join(sentences), *(f"{work}. {_WORKS[work]}" for work in sorted(cite))]


def _likelihood(subject: Subject) -> str:
    family = subject.fit.outcome.likelihood
    name = "warped Gaussian" if subject.fit.outcome.warp else family.known_as or type(family).__name__
    return f"{'an' if name[0] in 'aeiouAEIOU' else 'a'} {name} likelihood"


def _outcome_and_groups(subject: Subject) -> list[str]:
    said, posterior = [], subject.fit.posterior
    outcome = subject.fit.outcome
    plain = outcome.class_count or (type(outcome.likelihood) is Gaussian and not outcome.warp)
    if subject.images is None and not plain:
        said.append(f"The outcome had {_likelihood(subject)}.")
    if outcome.reason:
        said.append(f"The likelihood was chosen from the training outcome alone. {outcome.reason}")
    if outcome.warp:
        said.append(
            "The warp was a broken line through its quantiles and their normal scores, straightened as far as a "
            "simpler model's likelihood favoured, and fixed before the fit."
        )
    if "grouping" in posterior.coords:
        names = " and of ".join(posterior["grouping"].values)
        said.append(
            f"The levels of {names} had normal random intercepts, with log-normal priors on their deviations."
        )
    return said


def _image_model(subject: Subject, images: ImageFacts, cite: _Citations) -> str:
    model, space, posterior = images.model, images.regions.space, subject.fit.posterior
    size = "" if space.affine is None else f" of {' × '.join(f'{x:.3g}' for x in space.spacing)} mm"
    size = f", with voxels{size}" if size and len(space.layers) > 1 else size
    if model.activation is None:
        kind = f"a linear soft-thresholded Gaussian process model{cite('Kang, Reich and Staicu 2018')}"
    else:
        units = counted(model.prior.units, f"{model.activation} unit")
        dense = f" and dense layers of {', '.join(map(str, model.dense_layers))} units" * bool(
            model.dense_layers
        )
        kind = f"a spatially varying neural network{cite('Wu, Wu and Kang 2025')} with {units}{dense}"
    text = f"{subject.inputs}{size}, by {kind}, under {_likelihood(subject)}."
    if link := subject.settings.get("link"):
        text = f"{text[:-1]} with the {link} link."
    if linear := [x for x in np.array(posterior.coords.get("covariate", [])) if x not in images.volume_terms]:
        text += f" These covariates entered linearly: {', '.join(linear)}."
    if images.volume_terms:
        spline = ", and a linear spline in its logarithm, under a prior whose scale was learnt" * bool(
            model.volume
        )
        text += f" Lesion volume entered as a covariate: by itself and its square root{spline}."
    elif space.sparse:
        text += " Lesion volume was not added as a covariate."
    return text


def _image_priors(subject: Subject, images: ImageFacts, level: float, cite: _Citations) -> str:
    whole, posterior, kernel = images.model.prior, subject.fit.posterior, subject.settings["kernel"]
    prior, layers = whole.parts[0] if isinstance(whole, JointPrior) else whole, images.regions.space.layers
    geometry = next(iter(layers.values())).geometry

    def learnt(name: str, unit: str = "", names: Any = layers) -> str:
        each = posterior[name].quantile([0.5, *central(level)], ("chain", "draw")).values.reshape(3, -1).T
        found = (
            f"{f'{image}: ' * bool(image)}median {middle:.3g}{unit}, {percent(level)} interval {low:.3g} to {high:.3g}"
            for image, (middle, low, high) in zip(names, each, strict=True)
        )
        return f"was learnt ({'; '.join(found)})"

    if prior.basis.learns_length_scale:
        length = learnt("length_scale", geometry.length_unit)
    else:
        length = f"was fixed at {prior.basis.length_scales[0]:.3g}{geometry.length_unit}"
    if prior.threshold is None:
        sparsity = (
            f"the share of {geometry.noun[1]} with a weight, under a logit-normal prior of median "
            f"{prior.inclusion_median:g} and deviation {prior.inclusion_spread:g}, {learnt('prior_inclusion')}"
        )
    else:
        sparsity = f"the threshold was fixed at {prior.threshold:.3g} deviations"
    name = (
        {"matern": "Matérn (ν = 1.5)"}.get(kernel, kernel.replace("_", " "))
        if isinstance(kernel, str)
        else kernel
    )
    functions = "basis functions"
    if isinstance(prior.basis, SpectralBasis):
        functions = f"Laplace–Beltrami eigenfunctions of the mesh{cite('Borovitskiy et al. 2020')}"
    several = " Each image had its own weight maps, and a learnt share of the units' prior variance." * (
        len(layers) > 1
    )
    scaled = diffuse = ""
    if any(powers := [part.scaling_power for part in getattr(whole, "parts", [whole])]):
        chosen = ", chosen by empirical Bayes" * (subject.settings["scaling_power"] == "auto")
        scaled = (
            f" Each {geometry.noun[0]} was divided by its standard deviation to the power of "
            f"{' and '.join(f'{power:.2f}' for power in powers)}{chosen}."
        )
    if images.model.diffuse:
        parts = ["between levels", "within levels"] if images.model.diffuse.parts > 1 else [""]
        diffuse = (
            f" A diffuse linear effect of all {geometry.noun[1]}, with independent normal weights, was added to the "
            f"predictor. Its standard deviation over the images {learnt('diffuse_scale', names=parts)}. Effects "
            "include it, while selections and regions are of effects beyond it."
        )
    return (
        f"Each weight map had a soft-thresholded Gaussian process prior with the {name} kernel, in "
        f"{whole.functions:,} {functions}. Its length scale {length}, and {sparsity}. Other weights had "
        f"zero-mean normal priors.{several}{scaled}{diffuse}"
    )


def _table_model(subject: Subject, cite: _Citations) -> str:
    settings, name = subject.settings, subject.name
    if name.startswith("BayesianTree"):
        one = settings["n_trees"] == 1
        kind = "Bayesian CART" if one else f"a sum of {settings['n_trees']} Bayesian trees"
        kind += cite(f"Chipman, George and McCulloch {1998 if one else 2010}")
        kind += (
            f", in which a node at depth d splits with the prior probability {settings['split_probability']:g} / "
            f"(1 + d)^{settings['depth_penalty']:g}"
        )
    else:
        kind = "a Bayesian network with one hidden layer and zero-mean normal priors on its weights"
        if name.startswith("BNT"):
            paper = cite("Chakraborty, Kamat and Chakraborty 2019")
            kind = f"a Bayesian neural tree{paper}, in which trees feed {kind}"
    return f"{subject.inputs}, by {name}: {kind}."


def _sampling(subject: Subject, checks: pd.DataFrame, cite: _Citations) -> str:
    fit, steps = subject.fit, subject.images and subject.images.steps
    words, work = _BACK_ENDS.get(fit.backend, (fit.backend, None))
    if not fit.markov:
        return f"The posterior was approximated by {words}{cite(work)}."
    text = (
        f"The posterior was sampled by {words}{cite(work)}, in {counted(fit.posterior.sizes['chain'], 'chain')} of "
        f"{fit.posterior.sizes['draw']:,} draws"
    )
    if steps:
        warmup, thin, batch = steps
        gradients = "exact gradients" if batch >= fit.rows else f"minibatches of {batch:,}"
        text += f", {counted(thin, 'step')} apart after {warmup:,} of warm-up, with {gradients}"
    if checks["r_hat"].isna().all():
        return f"{text}. These are too few to judge convergence."
    return (
        f"{text}. Over the monitored quantities, R-hat{cite('Vehtari et al. 2021')} was at most "
        f"{checks['r_hat'].max():.2f} and the effective sample size at least {checks['ess_bulk'].min():.0f}"
        + (", and the run did not pass the checks of convergence." if checks.attrs["problems"] else ".")
    )


def _claims(subject: Subject, request: Request, cite: _Citations) -> list[str]:
    said, fdr = [], request.fdr
    if subject.images is not None:
        said.append(
            "Disjoint regions were grown from the places where the draws' effects peak, until each held a peak with "
            f"a posterior probability of at least {1 - fdr:g}, of one sign unless the region was too small to hold a "
            f"strong one by chance. This bounds their Bayesian false discovery rate by {fdr:g}, and gave "
            f"{counted(len(subject.images.regions), 'region')}."
        )
        if request.atlas is not None and subject.images.corrected:
            said.append(
                "The effects of the atlas's regions were corrected for shrinkage by one step for each draw"
                f"{cite('Yiu, Fong, Holmes and Rousseau 2025')}."
            )
    elif isinstance(subject.evidence, FeatureEvidence):
        said.append(
            f"Features were selected by inclusion probability, at a Bayesian false discovery rate of {fdr:g}."
        )
    if request.validation is not None:
        said.append(f"Predictions were scored in {request.validation.design}.")
    return said
