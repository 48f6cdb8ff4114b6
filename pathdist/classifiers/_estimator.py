"""What the three kernel classifiers share as scikit-learn estimators."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import expit
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from pathdist.classifiers.expansion import Floats, KernelExpansion
from pathdist.errors import RefusedError


class KernelClassifier(ClassifierMixin, BaseEstimator):
    """A binary classifier whose decision function is its ``expansion_``."""

    expansion_: KernelExpansion

    def decision_function(self, X: ArrayLike) -> Floats:
        """Score rows.

        Parameters
        ----------
        X : (rows, features)
            Finite numbers.

        Returns
        -------
        (rows,)
            Above zero for the second of ``classes_``. For the RVM and the ARVM, its log odds.
        """
        check_is_fitted(self)
        return self.expansion_(validate_data(self, X, reset=False))

    def predict(self, X: ArrayLike) -> NDArray:
        """Classify rows.

        Parameters
        ----------
        X : (rows, features)
            Finite numbers.

        Returns
        -------
        (rows,)
            One of ``classes_`` for each.
        """
        chosen = (self.decision_function(X) > 0).astype(np.intp)
        return self.classes_[chosen]

    @property
    def n_bases_(self) -> int:
        """The number of relevance or support vectors."""
        return len(self.expansion_.weights)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags

    def _begin(self, X: ArrayLike, y: Any, gamma: float | str, classes: Any = None) -> tuple[Floats, NDArray]:
        """Check the first rows and labels, and set ``classes_`` and ``gamma_``."""
        rows, y = validate_data(self, X, y, dtype=np.float64, order="C")
        check_classification_targets(y)
        self.classes_ = np.unique(y if classes is None else classes)
        if len(self.classes_) != 2:
            count = len(self.classes_)
            raise RefusedError(f"Only binary classification is supported, and y holds {count} class(es)")
        self.gamma_ = float(1 / (rows.shape[1] * rows.var() or 1) if gamma == "scale" else gamma)
        return rows, y


class BayesianClassifier(KernelClassifier):
    """A kernel classifier whose decision function is a log odds."""

    def predict_proba(self, X: ArrayLike) -> Floats:
        """Estimate the probability of each class.

        Parameters
        ----------
        X : (rows, features)
            Finite numbers.

        Returns
        -------
        (rows, 2)
            In the order of ``classes_``.
        """
        logits = self.decision_function(X)
        return expit(np.column_stack([-logits, logits]))
