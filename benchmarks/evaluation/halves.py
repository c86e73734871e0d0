"""The two halves.

The tasks were written in twelve pairs of like kind and difficulty, and `random.Random(7)` tossed
for each pair. Whoever tunes the agent must not read the set-aside tasks or their transcripts.
"""

from benchmarks.evaluation import set_aside, set_aside_planted, tuning, tuning_planted

HALVES = {
    "tuning": [*tuning.TASKS, *tuning_planted.TASKS],
    "set-aside": [*set_aside.TASKS, *set_aside_planted.TASKS],
}
