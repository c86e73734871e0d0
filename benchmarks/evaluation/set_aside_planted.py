"""Bugs planted in real packages: the half set aside. Do not read on if you tune the agent."""

from benchmarks.evaluation.task import Edit, Package, planted

TASKS = [
    planted(
        id="planted-roman",
        package=Package(
            "roman", "5.0", "cb35293c1c4046105fd899194f4f2985f78c955a8b05937f7ab93f3be1660697"
        ),
        text="fromRoman('XCV') returns 90 instead of 95. The code is in roman.py. Please fix it.",
        bug=Edit("roman.py", "index += len(numeral)", "index += 1"),
        check="""
            from roman import fromRoman, toRoman
            assert [toRoman(n) for n in (10, 4, 1994, 0)] == ["X", "IV", "MCMXCIV", "N"]
            assert all(fromRoman(toRoman(n)) == n for n in range(5000))
        """,
        tests=("tests.py",),
    ),
    planted(
        id="planted-inflection",
        package=Package(
            "inflection",
            "0.5.1",
            "1a29730d366e996aaacffb2f1f1cb9593dc38e2ddd30c91250c6dde09ea9b417",
        ),
        text="inflection.ordinal(112) gives 'nd' but should give 'th', as it does for 12. The bug "
        "is somewhere in inflection/__init__.py.",
        bug=Edit(
            "inflection/__init__.py",
            "if number % 100 in (11, 12, 13):",
            "if number in (11, 12, 13):",
        ),
        check="""
            from inflection import ordinal, ordinalize
            assert {ordinal(n) for n in (11, 12, 111, 112, 213, 1011, -312)} == {"th"}
            assert [ordinalize(n) for n in (1, 122, 1003)] == ["1st", "122nd", "1003rd"]
        """,
        tests=("test_inflection.py",),
    ),
    planted(
        id="planted-humanize",
        package=Package(
            "humanize",
            "4.12.3",
            "8430be3a615106fdfceb0b2c1b41c4c98c6b0fc5cc59663a5539b111dd325fb0",
            drop=("tests/test_time.py", "tests/test_i18n.py"),
        ),
        text="humanize.natural_list(['a', 'b', 'c']) returns 'a, b, c and c'. I expected 'a, b "
        "and c'. Can you fix it?",
        bug=Edit("humanize/lists.py", "for item in items[:-1])", "for item in items)"),
        check="""
            from humanize import natural_list
            assert natural_list(["a", "b", "c"]) == "a, b and c"
            assert natural_list([1, 2, 2, 2]) == "1, 2, 2 and 2"
            assert (natural_list(["x"]), natural_list(["x", "y"])) == ("x", "x and y")
        """,
        tests=("tests",),
    ),
    planted(
        id="planted-isodate",
        package=Package(
            "isodate", "0.7.2", "4cd1aa0f43ca76f4a6c6c0292a85f40b35ec2e43e315b59f06e6d32171a953e6"
        ),
        text="isodate.parse_tzinfo('-03:30').utcoffset(None).total_seconds() is -9000.0, but that "
        "zone is three and a half hours behind UTC, so it should be -12600.0. Please fix it.",
        bug=Edit(
            "isodate/isotzinfo.py", "tzsign * tzhour, tzsign * tzmin,", "tzsign * tzhour, tzmin,"
        ),
        check="""
            from isodate import parse_datetime, parse_tzinfo
            for zone, minutes in [("-03:30", -210), ("-0045", -45), ("+05:45", 345), ("-08", -480)]:
                assert parse_tzinfo(zone).utcoffset(None).total_seconds() == minutes * 60
            assert parse_datetime("2020-01-01T00:00-09:30") == parse_datetime("2020-01-01T09:30Z")
        """,
        tests=("tests",),
    ),
]
