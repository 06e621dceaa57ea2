"""K-means with bounds on the sizes of the clusters.

After Bradley, Bennett and Demiriz, "Constrained K-Means Clustering", 2000: Lloyd's algorithm, in
which each assignment of points to centres is a least-cost flow.
"""

from typing import Literal, NamedTuple, Self

import numpy as np
from sklearn.base import (
    BaseEstimator,
    ClassNamePrefixFeaturesOutMixin,
    ClusterMixin,
    TransformerMixin,
)
from sklearn.cluster import kmeans_plusplus
from sklearn.metrics import euclidean_distances, pairwise_distances_chunked
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from matchless.assignment.api import match
from matchless.assignment.result import Matching
from matchless.costs.scans.kd_order import kd_order
from matchless.runtime.checks import finite_array, real_number, whole_number
from matchless.runtime.errors import InputError, InputTypeError, Option
from matchless.runtime.kernel import kernel
from matchless.runtime.run import Run
from matchless.runtime.types import Array, Device

# A sample with this many points for each cluster places the centres roughly right.
_SAMPLED_POINTS_A_CLUSTER = 100
# Long moves of the centres make the dearest steps, so they are made on samples, each this many
# times as large as the last.
_SAMPLE_GROWTH = 8
# k-means++ reads its points once for each centre, so it gets a sample too, of at least this many.
_LEAST_SEEDING_POINTS = 20_000
# A centre moves this many times the way to its cluster's mean. Any factor between 0 and 2 lowers
# the inertia, and to overshoot gets past shallow optima at which Lloyd's own step would stop.
_OVERSHOOT = 1.5
_MEGABYTES_OF_DISTANCES = 32
_SORTED_FEATURES = 4  # With more, the order of the points makes little difference to the scan.


class _Fit(NamedTuple):
    """The last assignment of one descent, with its centres and the duals of those."""

    labels: np.ndarray
    centres: np.ndarray
    inertia: float
    duals: np.ndarray
    steps: int


class BalancedKMeans(
    ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, BaseEstimator
):
    """K-means in which each cluster's size is bounded. By default, all sizes are equal.

    Each step assigns the points to the centres exactly, starting from the last step's prices.
    Memory grows with the points plus the clusters, and not with their product.

    Args:
        n_clusters: How many clusters to make.
        size_min: The fewest points in a cluster. With ``size_max`` alone, it is 1.
        size_max: The most. With ``size_min`` alone there is no limit. With neither, sizes differ
            by at most one.
        init: ``"k-means++"``, ``"random"`` or the first centres, ``(n_clusters, n_features)``.
        n_init: How many starts to try. The one of least inertia is kept.
        max_iter: The most steps of each start. Large clusters are first fitted on samples, in up
            to as many steps each.
        tol: Stop once the centres' squared moves add up to at most this part of the features' mean
            variance.
        random_state: Decides the starts.
        device: ``"cpu"`` or ``"cuda"``, for the assignments.
        threads: The most threads to use.
        progress: Whether long work shows a bar. By default it does in a terminal.

    Attributes:
        labels_: Each point's cluster. No other labels within the bounds have less inertia for
            these centres.
        cluster_centers_: ``(n_clusters, n_features)``.
        inertia_: The sum of the points' squared distances to their centres.
        prices_: What is added to the squared distance to each centre, so that every point chooses
            its own cluster. A cluster in demand has a high price.
        n_iter_: The number of steps on all the points.

    Example:
        >>> model = BalancedKMeans(2).fit([[0], [1], [2], [10]])
        >>> sorted(model.cluster_centers_.ravel().tolist()), model.inertia_
        ([0.5, 6.0], 32.5)
    """

    def __init__(
        self,
        n_clusters: int = 8,
        size_min: int | None = None,
        size_max: int | None = None,
        *,
        init: Literal["k-means++", "random"] | Array = "k-means++",
        n_init: int = 1,
        max_iter: int = 300,
        tol: float = 1e-4,
        random_state: int | np.random.RandomState | None = 0,
        device: Device = None,
        threads: int | None = None,
        progress: bool | None = None,
    ) -> None:
        self.n_clusters, self.size_min, self.size_max = n_clusters, size_min, size_max
        self.init, self.n_init, self.max_iter, self.tol = init, n_init, max_iter, tol
        self.random_state = random_state
        self.device, self.threads, self.progress = device, threads, progress

    def fit(self, X: Array, y: object = None) -> Self:
        """Cluster the rows of ``X``.

        Args:
            X: The points, as an array or a data frame of numbers.
            y: Not used. It is here for scikit-learn's pipelines.
        """
        points = self._points(X, reset=True)
        sizes = self._sizes(len(points))
        starts = whole_number(self.n_init, "n_init", least=1) if isinstance(self.init, str) else 1
        whole_number(self.max_iter, "max_iter", least=1)
        random = check_random_state(self.random_state)
        with (
            Run(self.threads, progress=self.progress, description="Clustering") as run,
            run.limit_libraries(),
        ):
            fits = (
                self._fit_once(points, sizes, random, run, (done + 1) / starts)
                for done in range(starts)
            )
            best = min(fits, key=lambda fit: fit.inertia)
        self.labels_, self.cluster_centers_, self.inertia_, duals, self.n_iter_ = best
        self.prices_ = duals.max() - duals
        self._n_features_out = self.n_clusters
        return self

    def predict(self, X: Array) -> np.ndarray:
        """Return the cluster of least squared distance plus price, for each row on its own.

        New points like the old ones then fall into the clusters in about the same shares. On the
        points of the fit this gives ``labels_``, except for those that lie right on a border.

        Args:
            X: The points, as an array or a data frame of numbers.
        """
        return self._choices(X)[0]

    def transform(self, X: Array) -> np.ndarray:
        """Return the distance from each row of ``X`` to each centre.

        Args:
            X: The points, as an array or a data frame of numbers.
        """
        return euclidean_distances(*self._centred(X))

    def score(self, X: Array, y: object = None) -> float:
        """Return minus the inertia of ``X`` in the clusters that ``predict`` gives it.

        Args:
            X: The points, as an array or a data frame of numbers.
            y: Not used. It is here for scikit-learn's pipelines.
        """
        return -float(self._choices(X)[1].sum(dtype=float))

    def _points(self, X: Array, reset: bool) -> np.ndarray:
        try:
            return validate_data(self, X, reset=reset, dtype=[np.float64, np.float32], order="C")
        except (TypeError, ValueError) as error:
            kind = InputTypeError if isinstance(error, TypeError) else InputError
            raise kind(str(error)) from None

    def _centred(self, X: Array) -> tuple[np.ndarray, np.ndarray]:
        """Return the points and centres, moved to where inner products lose no precision."""
        check_is_fitted(self)
        origin = self.cluster_centers_.mean(axis=0)
        return self._points(X, reset=False) - origin, self.cluster_centers_ - origin

    def _choices(self, X: Array) -> tuple[np.ndarray, np.ndarray]:
        """Return each point's cluster and its squared distance to that centre."""

        def choose(squares: np.ndarray, start: int) -> tuple[np.ndarray, np.ndarray]:
            labels = (squares + self.prices_).argmin(axis=1)
            return labels, squares[np.arange(len(labels)), labels]

        chunks = pairwise_distances_chunked(
            *self._centred(X),
            reduce_func=choose,
            working_memory=_MEGABYTES_OF_DISTANCES,
            squared=True,
        )
        labels, squares = map(np.concatenate, zip(*chunks, strict=True))
        return labels, squares

    def _sizes(self, count: int) -> tuple[int, int]:
        """Return the least and the greatest size of a cluster, for ``count`` points."""
        k = whole_number(self.n_clusters, "n_clusters", least=1)
        if k > count:
            raise InputError(
                "{clusters} is more than there are points (n_samples={count}).",
                clusters=Option("n_clusters", k),
                count=count,
            )
        low, high = count // k, -(-count // k)
        if self.size_min is None and self.size_max is None:
            return low, high
        least = 1 if self.size_min is None else whole_number(self.size_min, "size_min")
        most = count if self.size_max is None else whole_number(self.size_max, "size_max")
        if least > low or most < high:
            raise InputError(
                "{size} cannot be met by {count:,} points in {k:,} clusters; it must be {limit}.",
                size=Option("size_min", least) if least > low else Option("size_max", most),
                count=count,
                k=k,
                limit=f"at most {low:,}" if least > low else f"at least {high:,}",
            )
        return least, min(most, count)

    def _start(self, points: np.ndarray, random: np.random.RandomState) -> np.ndarray:
        k, init = self.n_clusters, self.init
        if not isinstance(init, str):
            centres = finite_array(init, "init", ndim=2).astype(points.dtype)
            if centres.shape == (k, points.shape[1]):
                return centres
        elif init == "random":
            return points[random.choice(len(points), k, replace=False)]
        elif init == "k-means++":
            enough = max(_SAMPLED_POINTS_A_CLUSTER * k, _LEAST_SEEDING_POINTS)
            sample = points[random.permutation(len(points))[:enough]]
            return sample[kmeans_plusplus(sample - sample.mean(axis=0), k, random_state=random)[1]]
        raise InputError(
            "{init} must be 'k-means++', 'random' or an array of shape {shape}, but is {found}.",
            init=Option("init"),
            shape=(k, points.shape[1]),
            found=repr(init) if isinstance(init, str) else f"of shape {centres.shape}",
        )

    def _fit_once(
        self,
        points: np.ndarray,
        sizes: tuple[int, int],
        random: np.random.RandomState,
        run: Run,
        goal: float,
    ) -> _Fit:
        """Fit from one start: first on ever larger samples, and then on all the points."""
        centres, count = self._start(points, random), len(points)
        samples = [count]
        while samples[0] >= _SAMPLE_GROWTH * _SAMPLED_POINTS_A_CLUSTER * self.n_clusters:
            samples.insert(0, samples[0] // _SAMPLE_GROWTH)
        order = random.permutation(count)
        run.stage("Clustering", goal)
        for some in samples[:-1]:
            scaled = sizes[0] * some // count, -(-sizes[1] * some // count)
            centres = self._descend(points[order[:some]], centres, scaled, run).centres
        return self._descend(points, centres, sizes, run)

    def _descend(
        self, points: np.ndarray, centres: np.ndarray, sizes: tuple[int, int], run: Run
    ) -> _Fit:
        """Run Lloyd's algorithm from these ``centres``."""
        # Neighbours in memory then take the same turns in the scan's tree, which halves its time.
        order = kd_order(points, run) if points.shape[1] <= _SORTED_FEATURES else np.s_[:]
        points = points[order]

        def assign(centres: np.ndarray, last: Matching | None) -> Matching:
            return match(
                points,
                centres,
                col_minimum=sizes[0],
                col_capacity=sizes[1],
                warm_start=last,
                device=self.device,
                threads=run.count,
                progress=False,
            )

        settled = real_number(self.tol, "tol", least=0) * points.var(axis=0).mean()
        assignment, stalled = assign(centres, None), False
        for steps in range(1, self.max_iter + 1):
            moves = np.zeros(centres.shape)
            _sum_offsets(points, centres, assignment.cols, moves)
            moves /= np.bincount(assignment.cols, minlength=len(centres)).clip(1)[:, None]
            is_last = steps == self.max_iter or np.square(moves).sum() <= settled
            # The first move is long already, and the last must end on the means.
            is_plain = steps == 1 or is_last or stalled
            centres = (centres + moves * (1 if is_plain else _OVERSHOOT)).astype(points.dtype)
            last, assignment = assignment, assign(centres, assignment)
            # Among equal points, labels could change for ever without any gain.
            stalled = assignment.total >= last.total or np.array_equal(assignment.cols, last.cols)
            if is_last or (stalled and is_plain):
                break
            run.advance(0.02)
        labels = np.empty_like(assignment.cols)
        labels[order] = assignment.cols
        return _Fit(labels, centres, float(assignment.total), assignment.col_duals, steps)


@kernel
def _sum_offsets(
    points: np.ndarray, centres: np.ndarray, labels: np.ndarray, sums: np.ndarray
) -> None:
    """Add each point's offset from its centre to its cluster's row of ``sums``."""
    for i, label in enumerate(labels):
        for feature in range(points.shape[1]):
            sums[label, feature] += np.float64(points[i, feature]) - centres[label, feature]
