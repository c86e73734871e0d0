from benchmarks.speed.model import Exchange
from benchmarks.speed.runs import Run


def test_a_step_counts_both_halves_of_a_compaction_and_none_of_the_models_time():
    times = [(False, 0, 1), (True, 2, 3), (True, 4, 10), (False, 12, 20), (True, 23, 30)]
    exchanges = [Exchange(is_step, 0, 0, True, *moments) for is_step, *moments in times]
    assert Run(exchanges, 0, 0, 0, 0, 0).gaps == [1, 2 + 3]
