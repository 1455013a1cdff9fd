import numpy as np

from melwire_server.models.parakeet.activation_steering import (
    LANGUAGE_BLOCKS,
    SteeringVector,
    load_language_vectors,
    save_language_means,
)

VECTOR = SteeringVector(block_indices=(7,), origins=np.float32([[1, 1]]), directions=np.float32([[2, 0]]), target=1.5)


def test_the_selected_rows_get_only_what_their_mean_lacks_of_the_target():
    hidden = np.float32([[1, 5], [3, 6], [0, 0]])
    assert VECTOR.apply(7, hidden, np.array([True, True, False]))
    assert hidden.tolist() == [[3, 5], [5, 6], [0, 0]]


def test_states_beyond_the_target_and_other_blocks_are_unchanged():
    hidden = np.float32([[9, 5], [0, 0]])
    assert not VECTOR.apply(7, hidden)
    assert not VECTOR.apply(8, hidden[1:])
    assert hidden.tolist() == [[9, 5], [0, 0]]


def test_language_directions_lead_from_the_mean_of_all_languages(tmp_path):
    path = tmp_path / "steering.npz"
    ones = np.ones((len(LANGUAGE_BLOCKS), 2), np.float32)
    save_language_means(path, "weights", {"de": ones, "en": 3 * ones})
    vectors = load_language_vectors("weights", path)
    assert np.array_equal(vectors["de"].origins, 2 * ones)
    assert np.array_equal(vectors["de"].directions, -ones)
    assert load_language_vectors("other weights", path) == {}


def test_a_single_language_has_no_direction(tmp_path):
    save_language_means(tmp_path / "steering.npz", "weights", {"en": np.ones((len(LANGUAGE_BLOCKS), 2))})
    assert load_language_vectors("weights", tmp_path / "steering.npz") == {}
