"""Every experiment, as a row of settings."""

from dataclasses import dataclass, field, replace
from typing import Any


@dataclass(frozen=True)
class Recipe:
    summary: str
    data: str  # "digits", "mnist" or "news20"
    data_settings: dict[str, Any] = field(default_factory=dict)
    random_graph: bool = False
    model: str = "chebnet"  # Or "cnn", "naive_bayes" or "svm".
    model_settings: dict[str, Any] = field(default_factory=dict)
    paper_init: bool = False  # Weights from a truncated normal of σ = 0.1, and biases of 0.1.
    first_filters: list[list[float]] | None = None  # Each one's K initial coefficients.
    squared_loss: bool = False  # The distance to the one-hot label, in place of cross-entropy.
    optimizer: str = "adam"  # Or "adamw", or "sgd" with momentum 0.9.
    rate: float = 1e-3
    conv_rate: float | None = None  # The filters' rate, if it is not `rate`.
    rate_decay: float = 1.0  # Each epoch's rate over the last one's.
    one_cycle: bool = False  # A linear rise for a tenth of the run, then a linear fall to 0.
    l2: float = 0.0  # On the dense layers only.
    label_smoothing: float = 0.0  # Of the cross-entropy.
    input_dropout: float = 0.0
    distortion: float = 0.0  # The size of random shifts, turns and zooms of an image.
    epochs: int = 20
    batch_size: int = 100


def _with(recipe: Recipe, summary: str, **changes: Any) -> Recipe:
    """A variant of ``recipe``. Dictionaries of settings are updated, not replaced."""
    for name in ("data_settings", "model_settings"):
        changes[name] = getattr(recipe, name) | changes.get(name, {})
    return replace(recipe, summary=summary, **changes)


_DIGITS = Recipe(
    "scikit-learn's 8x8 digits, with pooling; needs no download",
    "digits",
    model_settings={
        "conv_channels": [32, 64],
        "K": 8,
        "pool_sizes": [2, 2],
        "hidden_channels": [128],
    },
    rate=3e-3,
    one_cycle=True,
    label_smoothing=0.1,
    distortion=0.1,
    epochs=40,
    batch_size=50,
)

_NEWS = Recipe(
    "GC32 with K=5 on the paper's 20NEWS data",
    "news20",
    model_settings={"conv_channels": [32], "K": 5},
    epochs=10,
)
_NEWS_PAPER = _with(
    _NEWS, "GC32 with the authors' settings and initialisation", paper_init=True, l2=1e-3, epochs=50
)
_NEWS_DENSE = _with(_NEWS, "", model_settings={"conv_channels": []}, epochs=6)
_NEWS_BEST = _with(
    _NEWS,
    "our most accurate ChebNet on 20NEWS",
    data_settings={"embedding": "skipgram", "weighting": "tfidf"},
    model_settings={"conv_channels": [2], "K": 2, "hidden_channels": [256], "dropout": 0.5},
    # The post itself, and the post spread over its words' neighbours: T_1 is minus the adjacency.
    first_filters=[[1, 0], [0, -4]],
    squared_loss=True,
    rate=2e-3,
    conv_rate=2e-4,  # Filters that learn faster overfit.
    one_cycle=True,
    input_dropout=0.3,
    epochs=8,
)

# With the authors' initialisation, the first steps at this rate can kill every ReLU.
_MNIST_PAPER = Recipe(
    "mnist with the paper's schedule",
    "mnist",
    model_settings={
        "conv_channels": [32, 64],
        "K": 25,
        "pool_sizes": [4, 4],
        "hidden_channels": [512],
        "dropout": 0.5,
    },
    optimizer="sgd",
    rate=0.03,
    rate_decay=0.95,
    l2=5e-4,
)
_MNIST = _with(
    _MNIST_PAPER,
    "the paper's GC32-P4-GC64-P4-FC512 with K=25",
    rate=0.05,
    rate_decay=1.0,
    one_cycle=True,
    label_smoothing=0.1,
    epochs=24,
)
_ONE_LAYER: dict[str, Any] = {"pool_sizes": None, "hidden_channels": [], "dropout": 0.0}
_GC10 = _with(
    _MNIST_PAPER,
    "one Chebyshev layer, GC10",
    model_settings={**_ONE_LAYER, "conv_channels": [10], "K": 20},
    rate=0.02,
    l2=0.0,
)
_GC32 = _with(
    _MNIST_PAPER,
    "one Chebyshev layer, GC32",
    model_settings={**_ONE_LAYER, "conv_channels": [32]},
    rate=0.02,
)

RECIPES = {
    "digits": _DIGITS,
    "news20": replace(_NEWS, rate=2e-3, epochs=6),
    "news20-1k": _with(
        _NEWS,
        "1,000 words, GC5 with K=15, FC100",
        data_settings={"num_words": 1000},
        model_settings={"conv_channels": [5], "K": 15, "hidden_channels": [100]},
    ),
    "news20-best": _NEWS_BEST,
    "news20-best-k1": _with(
        _NEWS_BEST,
        "news20-best with K=1: no graph",
        model_settings={"K": 1},
        first_filters=[[1], [1]],
    ),
    "news20-best-random": _with(
        _NEWS_BEST, "news20-best on a random graph", data_settings={"embedding": "random"}
    ),
    "news20-paper": _NEWS_PAPER,
    **{
        f"news20-{name}": _with(_NEWS_PAPER, f"news20-paper on {graph}", data_settings=settings)
        for name, graph, settings in (
            ("bow", "a bag-of-words graph", {"embedding": "bow"}),
            ("prelearned", "a graph of the vectors in --vectors", {"embedding": "file"}),
            ("approximate", "an approximate k-NN graph", {"approximate": True}),
            ("random", "a random graph", {"embedding": "random"}),
        )
    },
    "news20-svm": Recipe("a linear SVM", "news20", model="svm"),
    "news20-bayes": Recipe("multinomial naive Bayes", "news20", model="naive_bayes"),
    "news20-softmax": _with(_NEWS_DENSE, "softmax regression", rate=0.03, epochs=20),
    "news20-fc": _with(_NEWS_DENSE, "FC2500", model_settings={"hidden_channels": [2500]}),
    "news20-fc2": _with(
        _NEWS_DENSE, "FC2500-FC500", model_settings={"hidden_channels": [2500, 500]}
    ),
    "mnist": _MNIST,
    "mnist-paper": _MNIST_PAPER,
    "mnist-best": _with(
        _MNIST,
        "the same model with AdamW and distorted images",
        optimizer="adamw",
        rate=2e-3,
        l2=0.05,
        distortion=0.1,
        epochs=20,
    ),
    "mnist-cnn": _with(
        _MNIST, "the classical CNN of the same size", model="cnn", rate=0.03, epochs=12
    ),
    "mnist-random": _with(_MNIST_PAPER, "mnist-paper on a random graph", random_graph=True),
    "mnist-gc10": _GC10,
    **{
        f"{name}-{kind}": _with(
            recipe, f"{layers} with {kind} filters", model_settings={"filter": kind}, rate=0.02
        )
        for name, layers, recipe in (
            ("mnist", "mnist-paper", _MNIST_PAPER),
            ("mnist-gc10", "mnist-gc10", _GC10),
        )
        for kind in ("fourier", "spline")
    },
    "mnist-gc32": _GC32,
    "mnist-gc32-random": _with(_GC32, "mnist-gc32 on a random graph", random_graph=True),
}

# The recipes behind each of the paper's tables, with the accuracies that it reports.
TABLES = {
    "1": {"mnist-cnn": 99.33, "mnist": 99.14},
    "2": {
        "news20-svm": 65.90,
        "news20-bayes": 68.51,
        "news20-softmax": 66.28,
        "news20-fc": 64.64,
        "news20-fc2": 65.76,
        "news20-paper": 68.26,
    },
    "3": {
        "mnist-gc10-fourier": 95.75,
        "mnist-gc10-spline": 97.26,
        "mnist-gc10": 97.48,
        "mnist-fourier": 96.28,
        "mnist-spline": 97.15,
        "mnist-paper": 99.14,
    },
    "5": {
        "mnist-gc32": 97.40,
        "mnist-gc32-random": 96.88,
        "mnist-paper": 99.14,
        "mnist-random": 95.39,
    },
    "6": {
        "news20-bow": 67.50,
        "news20-prelearned": 66.98,
        "news20-paper": 68.26,
        "news20-approximate": 67.86,
        "news20-random": 67.75,
    },
}
