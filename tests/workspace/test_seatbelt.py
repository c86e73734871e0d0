"""The profile for macOS. Only its text can be checked on Linux."""

import re
from pathlib import Path

from graphcoder.workspace.sandbox import seatbelt
from graphcoder.workspace.sandbox.places import Places


def test_deeper_paths_come_later_and_no_path_is_part_of_the_profile():
    work, home = Path('/Users/me/a") (allow default'), Path("/Users/me")
    places = Places({work}, {Path("/private/tmp")}, {home}, {work / "secrets"})
    _, _, profile, *parameters, _ = seatbelt.arguments(places, [5432])
    assert parameters[:3] == [f"-DP0={home}", f"-DP1={work}", f"-DP2={work}/secrets"]
    rules = re.findall(r"^(\(\w+) file-.*param", profile, re.MULTILINE)
    assert rules == ["(deny", "(allow", "(deny", "(allow"]
    assert "/Users" not in profile
    assert profile.endswith('(deny network-outbound (remote tcp "localhost:5432"))')
    assert "network" not in seatbelt.arguments(places, None)[2]
