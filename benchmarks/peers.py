"""What a user could put together from stock libraries, for the biopsy methods that no library has."""

import numpy as np
import pywt
from PIL import Image
from scipy.spatial.distance import cdist
from skimage import color, graph, segmentation, transform
from sklearn.cluster import KMeans
from sklearn.gaussian_process import GaussianProcessClassifier
from sklearn.gaussian_process.kernels import RBF
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.svm import SVC


def stock_cut(rgb):
    small = np.asarray(Image.fromarray(rgb).resize((200, 150), Image.Resampling.BOX))
    superpixels = segmentation.slic(small, n_segments=400, start_label=0)
    similarity = graph.rag_mean_color(small, superpixels, mode="similarity")
    return graph.cut_normalized(superpixels, similarity, rng=0)


def stock_features(rgb, labels):
    """The paper's steps: convert to LUV, transform, and average over regions."""
    luv = color.rgb2luv(rgb)
    bands = pywt.dwt2(luv[..., 0], "haar")[1]
    channels = [transform.downscale_local_mean(luv[..., channel], 8) for channel in range(3)]
    channels += [np.sqrt(transform.downscale_local_mean(band**2, 4)) for band in bands]
    owner = transform.resize(labels, channels[0].shape, order=0, preserve_range=True)
    return [[channel[owner == region].mean() for channel in channels] for region in np.unique(owner)]


def hausdorff(bags, others):
    """Return the (bags, others) average Hausdorff distances."""
    joined, sizes = np.vstack(others), np.array([len(bag) for bag in others])
    starts, rows = sizes.cumsum() - sizes, []
    for bag in bags:
        distances = cdist(bag, joined)
        outward = np.minimum.reduceat(distances, starts, axis=1).sum(axis=0)
        rows.append((outward + np.add.reduceat(distances.min(axis=0), starts)) / (len(bag) + sizes))
    return np.array(rows)


def gaussian_processes(bags):
    """One exact Gaussian process a term, on each bag's mean and with no search for its kernel."""
    kernel = 8 * RBF(np.sqrt(bags[0].shape[1]))
    return _pipeline(
        lambda bags: [bag.mean(axis=0) for bag in bags], GaussianProcessClassifier(kernel, optimizer=None)
    )


def medoid_machines(bags):
    """MIMLSVM with random medoids, one penalty and no calibration."""
    return _pipeline(lambda some: hausdorff(some, bags[::5]), SVC())


def bag_of_features(bags):
    words = KMeans(250, max_iter=10, random_state=0).fit(np.vstack(bags))
    return _pipeline(lambda bags: [np.bincount(words.predict(bag), minlength=250) for bag in bags], SVC())


def _pipeline(embed, classifier):
    return make_pipeline(FunctionTransformer(embed), StandardScaler(), OneVsRestClassifier(classifier))
