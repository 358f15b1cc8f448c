"""The attacker of the `releases` benchmark is stopped by noise, and by nothing less."""

from dataclasses import replace

import pytest

from expunge.models.summation.exact import Exact
from expunge_sim.bench.accuracy.releases import NEGLIGIBLE, Model, split_of


@pytest.fixture(scope="module")
def split(tmp_path_factory):
    return split_of(tmp_path_factory.mktemp("no data"), "breast cancer", 200)


@pytest.mark.parametrize("name", ["exact", "logistic", "naive-bayes", "k-means"])
def test_the_erased_subject_is_picked_out_only_without_noise(split, name):
    model = Model.trained(name, split)
    (bare, _), (noisy, _) = model.picked([NEGLIGIBLE, size := model.kind.draw_size(model.state, None)])
    assert bare > 0.95 and noisy < 0.2
    assert model.quality(size) > model.quality(0) - 0.06 > model.quality(1_000)


class Centred(Exact):
    def noise_term(self, state, draws):
        return (term := super().noise_term(state, draws)) - term.mean(axis=1, keepdims=True)

    def weights_and_release(self, state, draws):
        return self.weights(state), self.release(state, draws)


def test_noise_that_leaves_out_the_sum_of_the_scores_protects_nobody(split):
    assert replace(Model.trained("exact", split), kind=Centred()).picked([0.35])[0][0] > 0.5
