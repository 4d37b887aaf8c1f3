import numpy as np
import pytest
from helpers import batches, noise_split

from fsl_jax import InputError
from fsl_jax.data.samplers import Episodes

SPLIT = noise_split([10, 20, 13], size=2)


def make(negatives=0, steps=10, seed=0):
    return batches(SPLIT, batch_size=8, negatives=negatives, steps=steps, seed=seed)


def test_an_epoch_repeats_no_image_and_the_next_is_reshuffled():
    first, second = np.reshape([batch.rows for batch in make()], (2, 40))
    assert len(set(first)) == len(set(second)) == 40
    assert (first != second).mean() > 0.8


def test_rows_images_and_labels_belong_together():
    for batch in make():
        np.testing.assert_array_equal(batch.images, SPLIT.images[batch.rows])
        np.testing.assert_array_equal(batch.labels, np.digitize(batch.rows, [10, 30]))


def test_a_batch_is_a_function_of_seed_and_step():
    resumed, unbroken = make(negatives=9, steps=99)[7:][0], list(make(negatives=9))[7]
    for ours, theirs in zip(resumed, unbroken, strict=True):
        np.testing.assert_array_equal(ours, theirs)
    assert make(seed=1)[7].rows.tolist() != unbroken.rows.tolist()


@pytest.mark.parametrize(("asked", "given"), [(20, 20), (35, 35), (6400, 35)])
def test_negatives_are_distinct_and_never_the_batch(asked, given):
    for batch in make(negatives=asked):
        assert len(batch.negatives) == len(set(batch.negatives) - set(batch.rows)) == given


def test_negatives_are_uniform():
    drawn = np.concatenate([batch.negatives for batch in make(negatives=10, steps=2000)])
    np.testing.assert_allclose(np.bincount(drawn), len(drawn) / 43, rtol=0.2)


def test_an_episode_has_distinct_classes_and_images_and_draws_all_of_them_in_time():
    sampler = Episodes(ways=2, shots=1, queries=3)
    drawn = np.array([sampler(SPLIT, 0, step) for step in range(200)])
    labels = SPLIT.labels[drawn].reshape(200, 2, 4)
    assert (labels == labels[..., :1]).all()
    assert (labels[:, 0] != labels[:, 1]).all()
    assert all(len(set(rows)) == 8 for rows in drawn)
    assert set(drawn.ravel()) == set(range(43))
    assert sampler(SPLIT, 0, 7).tolist() == drawn[7].tolist() != sampler(SPLIT, 1, 7).tolist()


@pytest.mark.parametrize("sampler", [Episodes(4, 1, 1), Episodes(2, 5, 6)])
def test_an_episode_that_the_data_cannot_fill_is_refused(sampler):
    with pytest.raises(InputError, match="there are 3 classes and the smallest has 10"):
        sampler(SPLIT, 0, 0)
