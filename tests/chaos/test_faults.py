"""A slice of the fault suite. `make chaos` runs the whole."""

from collections import Counter

import pytest

from tests.chaos.faults import FAULTS
from tests.chaos.moments import MOMENTS
from tests.chaos.trials import Trial, open_suite

SLICE = (4, 5, 6, 7, 8, 9, 10, 13, 16)


def test_the_hundred_seeds_reach_every_kind_of_fault_and_every_moment():
    trials = [Trial.of(seed) for seed in range(100)]

    assert Counter(trial.fault.name for trial in trials) == {name: 5 * each.share for name, each in FAULTS.items()}
    assert {trial.moment.name for trial in trials} == MOMENTS.keys()


@pytest.mark.timeout(900)
async def test_runs_survive(tmp_path):
    trials = [Trial.of(seed) for seed in SLICE]
    async with open_suite(tmp_path / "home", trials) as suite:
        for trial in trials:
            try:
                await suite.run(trial)
            except Exception as error:
                error.add_note(f"{trial}. To repeat it: python -m tests.chaos {trial.seed}")
                raise
