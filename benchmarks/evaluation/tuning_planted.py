"""Bugs planted in real packages: the half to tune on."""

from benchmarks.evaluation.task import Edit, Package, planted

TASKS = [
    planted(
        id="planted-shortuuid",
        package=Package(
            "shortuuid",
            "1.0.13",
            "3bb9cf07f606260584b1df46399c0b87dd84773e7b25912b7e391e30797c5e72",
        ),
        text="In shortuuid/main.py, int_to_string(5, list('01'), padding=6) returns '000000101'. "
        "It should be padded to six characters: '000101'. Please fix it.",
        bug=Edit("shortuuid/main.py", "max(padding - len(output), 0)", "max(padding, 0)"),
        check="""
            from shortuuid.main import int_to_string
            for number in (1, 5, 63, 64, 900):
                for padding in (None, 2, 6, 12):
                    expected = format(number, "b").zfill(padding or 0)
                    assert int_to_string(number, list("01"), padding) == expected
        """,
        tests=("shortuuid/test_shortuuid.py",),
    ),
    planted(
        id="planted-semver",
        package=Package(
            "semver",
            "3.0.4",
            "afc7d8c584a5ed0a11033af086e8af226a9c0b206f313e0301f8dd7b6b589602",
            drop=(".pytest.ini",),
        ),
        text="Version.parse('3.4.5').bump_minor() gives 3.5.5, and it should give 3.5.0. Please "
        "fix this in semver/version.py.",
        bug=Edit(
            "semver/version.py",
            "cls(self._major, self._minor + 1)",
            "cls(self._major, self._minor + 1, self._patch)",
        ),
        check="""
            from semver import Version
            for old, new in [("3.4.5", "3.5.0"), ("0.9.1-rc.1+b2", "0.10.0"), ("1.0.0", "1.1.0")]:
                assert str(Version.parse(old).bump_minor()) == new
            assert str(Version.parse("3.4.5").bump_patch()) == "3.4.6"
        """,
        tests=("tests",),
    ),
    planted(
        id="planted-toolz",
        package=Package(
            "toolz", "1.0.0", "2c86e3d9a04798ac556793bced838816296a2f085017664e4995cb40a1047a02"
        ),
        text="list(toolz.take_nth(2, [10, 20, 30, 40, 50])) gives [20, 40] when it should give "
        "[10, 30, 50]. Please fix it.",
        bug=Edit("toolz/itertoolz.py", "islice(seq, 0, None, n)", "islice(seq, 1, None, n)"),
        check="""
            from toolz import take_nth
            for n in (1, 2, 3, 20):
                assert list(take_nth(n, iter(range(11)))) == list(range(11))[::n]
            assert list(take_nth(2, [])) == []
        """,
        tests=("toolz/tests",),
    ),
    planted(
        id="planted-cachetools",
        package=Package(
            "cachetools",
            "5.5.2",
            "1a661caa9175d26759571b2e19580f9d6393969e5dfca11fdb1f947a23e640d4",
        ),
        text="LRUCache evicts the wrong key. With c = LRUCache(2); c['a'] = 1; c['b'] = 2; c['a']; "
        "c['c'] = 3, sorted(c) is ['b', 'c']. It should be ['a', 'c'], since 'a' was just read. "
        "Please fix it.",
        bug=Edit(
            "cachetools/__init__.py",
            '(LRU) cache implementation."""\n'
            "\n"
            "    def __init__(self, maxsize, getsizeof=None):\n"
            "        Cache.__init__(self, maxsize, getsizeof)\n"
            "        self.__order = collections.OrderedDict()\n"
            "\n"
            "    def __getitem__(self, key, cache_getitem=Cache.__getitem__):\n"
            "        value = cache_getitem(self, key)\n"
            "        if key in self:",
            '(LRU) cache implementation."""\n'
            "\n"
            "    def __init__(self, maxsize, getsizeof=None):\n"
            "        Cache.__init__(self, maxsize, getsizeof)\n"
            "        self.__order = collections.OrderedDict()\n"
            "\n"
            "    def __getitem__(self, key, cache_getitem=Cache.__getitem__):\n"
            "        value = cache_getitem(self, key)\n"
            "        if key not in self:",
        ),
        check="""
            from cachetools import LRUCache
            cache = LRUCache(3)
            cache.update(a=1, b=2, c=3)
            assert (cache["a"], cache.get("b"), cache.get("z")) == (1, 2, None)
            cache["d"] = 4
            assert sorted(cache) == ["a", "b", "d"]
            assert cache.popitem() == ("a", 1)
        """,
        tests=("tests",),
    ),
]
