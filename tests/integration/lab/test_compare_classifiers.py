"""The CNN and DTW classifiers."""

from dataclasses import replace

import librosa
import numpy as np
import pytest
import torch

from melwire_lab.compare.candidates import registry
from melwire_lab.compare.cnn import CnnClassifier
from melwire_lab.compare.dtw import DtwClassifier, compute_dtw_distances
from melwire_lab.compare.splits import make_splits
from support.compare import RATE, compute_task_features, create_pitch_task


@pytest.fixture(scope="module")
def task():
    return create_pitch_task()


def fit_classifier(task, candidate, split, classifier):
    """The classifier and its parameters, after it has classified the test clips."""
    features = compute_task_features(task, candidate)
    if classifier == "cnn":
        model = CnnClassifier(task, candidate, features, split, steps=3)
        model.classify_clips(split.test)
        return model, [tensor.numpy() for tensor in model.network.state_dict().values()]
    model = DtwClassifier(task, candidate, features, split, templates_per_class=4)
    model.classify_clips(split.test)
    return model, [model.normalizer.mean, model.normalizer.std]


@pytest.mark.parametrize(("name", "classifier"), [("log-mel-23", "cnn"), ("leaf", "cnn"), ("log-mel-23", "dtw")])
def test_test_clips_do_not_leak_into_normalization_or_weights(task, name, classifier):
    torch.set_num_threads(1)
    candidate = registry.FACTORIES[name](RATE)
    split = make_splits(task, 2, 3)[0]
    loud_noise = np.random.default_rng(0).integers(-30000, 30000, RATE, np.int16)

    def fit_with_noise(clip_indices):
        clips = [loud_noise if index in clip_indices else clip for index, clip in enumerate(task.clips)]
        return fit_classifier(replace(task, clips=clips), candidate, split, classifier)

    (model, parameters), (other_model, with_test_noise), (_, with_train_noise) = map(
        fit_with_noise, ([], split.test[1:], split.train[:1])
    )
    assert all(map(np.array_equal, parameters, with_test_noise, strict=True))
    assert model.classify_clips(split.test)[1][0] == pytest.approx(
        other_model.classify_clips(split.test)[1][0], abs=1e-6
    )
    assert not all(map(np.array_equal, parameters, with_train_noise, strict=True))


def test_dtw_distances_match_librosa():
    local_costs = np.random.default_rng(0).random((9, 20), np.float32)
    # librosa counts the first cell once, and the symmetric form twice.
    expected = [
        (librosa.sequence.dtw(C=part.copy(), weights_mul=np.array([2, 1, 1]), backtrack=False)[-1, -1] + part[0, 0])
        / sum(part.shape)
        for part in np.hsplit(local_costs.astype(float), [7])
    ]
    np.testing.assert_allclose(compute_dtw_distances(local_costs, np.array([7, 20])), expected, rtol=1e-5)
