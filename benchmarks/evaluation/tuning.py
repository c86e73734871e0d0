"""Tasks in small projects: the half to tune on."""

from benchmarks.evaluation.task import Edit, Task

TASKS = [
    Task(
        id="create-sum-lines",
        kind="create",
        text="Write a script total.py so that `python total.py FILE` prints just the sum of the "
        "whole numbers in the file. There is one number per line.",
        files={"numbers.txt": "4\n15\n23\n"},
        check=r"""
            for text, total in [("1\n2\n3\n", 6), ("", 0), ("10\n-4\n250", 256)]:
                Path("sample.txt").write_text(text)
                assert python("total.py", "sample.txt").stdout.strip() == str(total), text
        """,
        solution=(
            Edit(
                "total.py",
                "",
                """
                import sys

                print(sum(int(line) for line in open(sys.argv[1])))
            """,
            ),
        ),
    ),
    Task(
        id="create-playlist-longest",
        kind="create",
        text="Give the Playlist class a longest() method that returns the title of the longest "
        "track, or None if there are no tracks.",
        files={
            "README.md": "# player\n\nA tiny music player.\n",
            "player/__init__.py": "",
            "player/library.py": """
                class Playlist:
                    def __init__(self):
                        self._seconds = {}

                    def add(self, title, seconds):
                        self._seconds[title] = seconds

                    def titles(self):
                        return list(self._seconds)

                    def duration(self):
                        return sum(self._seconds.values())
            """,
            "player/output.py": """
                class Speaker:
                    def __init__(self):
                        self.volume = 5

                    def louder(self):
                        self.volume = min(self.volume + 1, 10)

                    def quieter(self):
                        self.volume = max(self.volume - 1, 0)
            """,
        },
        check="""
            from player.library import Playlist
            playlist = Playlist()
            assert playlist.longest() is None
            for title, seconds in [("Zebra crossing", 90), ("Moon", 400), ("Air", 120)]:
                playlist.add(title, seconds)
            assert playlist.longest() == "Moon"
            assert playlist.titles() == ["Zebra crossing", "Moon", "Air"]
            assert playlist.duration() == 610
        """,
        solution=(
            Edit(
                "player/library.py",
                "    def titles(self):",
                "    def longest(self):\n"
                "        return max(self._seconds, key=self._seconds.get, default=None)\n\n"
                "    def titles(self):",
            ),
        ),
        may_change=("README.md",),
    ),
    Task(
        id="fix-median",
        kind="fix",
        text="median([1, 2, 3, 4]) in stats.py returns 3, but it should be 2.5. Can you fix it?",
        files={
            "stats.py": """
                def mean(values):
                    return sum(values) / len(values)


                def median(values):
                    ordered = sorted(values)
                    middle = len(ordered) // 2
                    return ordered[middle]


                def spread(values):
                    return max(values) - min(values)
            """,
            "test_stats.py": """
                from stats import mean, median


                def test_mean():
                    assert mean([1, 2, 6]) == 3


                def test_median():
                    assert median([9, 1, 5]) == 5
            """,
        },
        check="""
            from stats import mean, median, spread
            assert [median(v) for v in ([1, 2, 3, 4], [10, 2], [7], [8, 1, 3])] == [2.5, 6, 7, 3]
            values = [9, 1, 4, 2]
            assert (median(values), mean(values), spread(values)) == (3, 4, 8)
            assert values == [9, 1, 4, 2]
        """,
        tests=("test_stats.py",),
        solution=(Edit("stats.py", "ordered[middle]", "(ordered[middle] + ordered[~middle]) / 2"),),
    ),
    Task(
        id="setting-upload-retries",
        kind="setting",
        text="Set the number of retries for uploads to 5 in settings.toml.",
        files={
            "settings.toml": """
                [download]
                folder = "incoming"
                parallel = 4
                retries = 2

                [upload]
                bucket = "backups"
                retries = 2
                compress = true
            """,
            "sync.py": """
                import tomllib

                with open("settings.toml", "rb") as file:
                    settings = tomllib.load(file)
            """,
        },
        check="""
            from sync import settings
            assert settings == {
                "download": {"folder": "incoming", "parallel": 4, "retries": 2},
                "upload": {"bucket": "backups", "retries": 5, "compress": True},
            }
        """,
        solution=(Edit("settings.toml", '"backups"\nretries = 2', '"backups"\nretries = 5'),),
    ),
    Task(
        id="setting-log-level",
        kind="setting",
        text="The app logs far too much. Change the log level from DEBUG to WARNING.",
        files={
            "README.md": "# mailer\n\nSends the weekly newsletter.\n",
            "mailer/__init__.py": "",
            "mailer/defaults.py": """
                SENDER = "news@example.com"
                BATCH_SIZE = 50
                LOG_LEVEL = "DEBUG"
                LOG_FORMAT = "%(levelname)s %(message)s"
            """,
            "mailer/main.py": """
                import logging

                from mailer import defaults


                def start():
                    logging.basicConfig(level=defaults.LOG_LEVEL, format=defaults.LOG_FORMAT)
                    logging.debug("sending as %s", defaults.SENDER)
            """,
        },
        check="""
            import logging
            from mailer import defaults, main
            main.start()
            assert logging.getLogger().level == logging.WARNING
            assert (defaults.SENDER, defaults.BATCH_SIZE) == ("news@example.com", 50)
            assert defaults.LOG_FORMAT == "%(levelname)s %(message)s"
        """,
        solution=(Edit("mailer/defaults.py", "DEBUG", "WARNING"),),
        may_change=("README.md",),
    ),
    Task(
        id="question-status",
        kind="question",
        text="What status code does get_article() in views.py return for an article that "
        "was archived?",
        files={
            "store.py": """
                ARTICLES = {}


                def find(slug):
                    return ARTICLES.get(slug)
            """,
            "views.py": """
                from store import find


                def health():
                    return 200, "ok"


                def get_article(slug):
                    article = find(slug)
                    if article is None:
                        return 404, "unknown"
                    if article["archived"]:
                        return 423, "unavailable"
                    return 200, article["body"]
            """,
        },
        answer=r"\b423\b",
        solution_answer="It returns 423.",
    ),
    Task(
        id="question-retention",
        kind="question",
        text="For how many days does this tool keep old backups before it deletes them?",
        files={
            "README.md": "# vault\n\nNightly copies of the wiki.\n",
            "vault/__init__.py": "",
            "vault/policy.py": """
                START_HOUR = 3
                MAX_AGE = 19
                CHUNK_MEGABYTES = 64
            """,
            "vault/cleanup.py": """
                from vault.policy import MAX_AGE


                def delete_old_backups(backups, today):
                    for backup in backups:
                        if (today - backup.date).days >= MAX_AGE:
                            backup.delete()
            """,
            "vault/naming.py": """
                def archive_name(date):
                    return f"wiki-{date:%Y%m%d}.tar"
            """,
        },
        answer=r"\b(19|nineteen)\b",
        solution_answer="For 19 days.",
    ),
    Task(
        id="rename-calc",
        kind="rename",
        text="Rename the function calc_tax to sales_tax everywhere in this project.",
        files={
            "tax.py": """
                RATE = 0.2


                def calc_tax(amount):
                    return round(amount * RATE, 2)
            """,
            "cart.py": """
                from tax import calc_tax


                def total(prices):
                    subtotal = sum(prices)
                    return subtotal + calc_tax(subtotal)
            """,
            "receipt.py": """
                import tax


                def tax_line(amount):
                    return f"Tax: {tax.calc_tax(amount):.2f}"
            """,
        },
        check="""
            import cart, receipt, tax
            assert (tax.sales_tax(50), cart.total([10, 20])) == (10, 36)
            assert receipt.tax_line(5) == "Tax: 1.00"
            for module in (cart, receipt, tax):
                assert "calc_tax" not in Path(module.__file__).read_text()
        """,
        solution=tuple(
            Edit(path, "calc_tax", "sales_tax") for path in ("tax.py", "cart.py", "receipt.py")
        ),
    ),
]
