import pytest

import real_data
from expunge_sim.bench.accuracy.figures import Sources
from expunge_sim.bench.accuracy.linear import drift_figures, exact_figures, influence_figures


@pytest.mark.parametrize("measure", [exact_figures, influence_figures, drift_figures])
def test_figures_meet_their_targets(measure):
    figures = list(measure(Sources(real_data.require("data/adult.csv").parent, quick=True)))
    assert figures
    assert [figure for figure in figures if not figure.met] == []
