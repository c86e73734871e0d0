"""The compact profile, which helps a small model. Start at `profile.py`.

A task's wording is read in one place, `preload.py`, and only to choose what to show first.
Whatever refuses, constrains or objects rests on the files and on the record of the calls.
"""
