"""Tasks in small projects: the half set aside. Do not read on if you tune the agent."""

from benchmarks.evaluation.task import Edit, Task

TASKS = [
    Task(
        id="create-word-count",
        kind="create",
        text="Create wordcount.py. `python wordcount.py FILE` should print the number of words in "
        "that file, and nothing else.",
        files={"notes.txt": "Buy milk\nCall the plumber\n"},
        check=r"""
            for text, count in [("a b c\n", 3), ("", 0), ("one  two\n\nthree\tfour five", 5)]:
                Path("sample.txt").write_text(text)
                assert python("wordcount.py", "sample.txt").stdout.strip() == str(count), text
        """,
        solution=(
            Edit(
                "wordcount.py",
                "",
                """
                import sys

                print(len(open(sys.argv[1]).read().split()))
            """,
            ),
        ),
    ),
    Task(
        id="create-stack-peek",
        kind="create",
        text="Add a peek() method to the Stack class. It should return the top item without "
        "removing it, or None when the stack is empty.",
        files={
            "README.md": "# containers\n\nSmall data structures.\n",
            "containers/__init__.py": "",
            "containers/lifo.py": """
                class Stack:
                    def __init__(self):
                        self._items = []

                    def push(self, item):
                        self._items.append(item)

                    def pop(self):
                        return self._items.pop()

                    def __len__(self):
                        return len(self._items)
            """,
            "containers/fifo.py": """
                from collections import deque


                class Queue:
                    def __init__(self):
                        self._items = deque()

                    def put(self, item):
                        self._items.append(item)

                    def get(self):
                        return self._items.popleft()
            """,
        },
        check="""
            from containers.lifo import Stack
            stack = Stack()
            assert stack.peek() is None
            stack.push("a")
            stack.push(0)
            assert (stack.peek(), stack.peek(), len(stack)) == (0, 0, 2)
            assert (stack.pop(), stack.peek(), stack.pop(), stack.peek()) == (0, "a", "a", None)
        """,
        solution=(
            Edit(
                "containers/lifo.py",
                "    def pop(self):",
                "    def peek(self):\n        return self._items[-1] if self._items else None\n\n"
                "    def pop(self):",
            ),
        ),
        may_change=("README.md",),
    ),
    Task(
        id="fix-page-count",
        kind="fix",
        text="page_count(25, 10) in paging.py gives 2, so the last five items are never shown. It "
        "should give 3. Please fix it.",
        files={
            "paging.py": """
                def page(items, number, size):
                    start = (number - 1) * size
                    return items[start : start + size]


                def page_count(total, size):
                    return total // size


                def has_next(number, total, size):
                    return number < page_count(total, size)
            """,
            "test_paging.py": """
                from paging import page, page_count


                def test_page():
                    assert page([1, 2, 3, 4], 2, 2) == [3, 4]


                def test_page_count():
                    assert page_count(20, 10) == 2
            """,
        },
        check="""
            from paging import has_next, page, page_count
            assert [page_count(total, 10) for total in (25, 30, 31, 1, 0)] == [3, 3, 4, 1, 0]
            assert page_count(7, 3) == 3
            assert has_next(2, 25, 10) and not has_next(3, 25, 10)
            assert page([1, 2, 3], 2, 2) == [3]
        """,
        tests=("test_paging.py",),
        solution=(Edit("paging.py", "total // size", "(total + size - 1) // size"),),
    ),
    Task(
        id="setting-database-timeout",
        kind="setting",
        text="In config.ini, raise the database timeout to 60 seconds.",
        files={
            "config.ini": """
                [server]
                host = 0.0.0.0
                port = 8000
                timeout = 30

                [database]
                name = shop
                timeout = 30
                pool_size = 5
            """,
            "app.py": """
                import configparser

                config = configparser.ConfigParser()
                config.read("config.ini")
            """,
        },
        check="""
            from app import config
            assert {name: dict(config[name]) for name in config.sections()} == {
                "server": {"host": "0.0.0.0", "port": "8000", "timeout": "30"},
                "database": {"name": "shop", "timeout": "60", "pool_size": "5"},
            }
        """,
        solution=(Edit("config.ini", "shop\ntimeout = 30", "shop\ntimeout = 60"),),
    ),
    Task(
        id="setting-port",
        kind="setting",
        text="Port 5000 is taken on my laptop. Make the dashboard use port 5050 instead.",
        files={
            "README.md": "# dashboard\n\nShows the team's build status.\n",
            "dashboard/__init__.py": "",
            "dashboard/options.py": """
                TITLE = "Builds"
                HOST = "localhost"
                PORT = 5000
                REFRESH_SECONDS = 20
            """,
            "dashboard/web.py": """
                from dashboard import options


                def address():
                    return f"http://{options.HOST}:{options.PORT}/"


                def banner():
                    return f"{options.TITLE} at {address()}"
            """,
        },
        check="""
            from dashboard import options, web
            assert web.banner() == "Builds at http://localhost:5050/"
            assert (options.PORT, options.REFRESH_SECONDS) == (5050, 20)
        """,
        solution=(Edit("dashboard/options.py", "5000", "5050"),),
        may_change=("README.md",),
    ),
    Task(
        id="question-exception",
        kind="question",
        text="Which exception does withdraw() in account.py raise when the balance is too low?",
        files={
            "errors.py": """
                class AccountFrozen(Exception):
                    pass


                class OverdraftRefused(Exception):
                    pass
            """,
            "account.py": """
                from errors import AccountFrozen, OverdraftRefused


                def deposit(account, amount):
                    account["balance"] += amount


                def withdraw(account, amount):
                    if account["frozen"]:
                        raise AccountFrozen(account["id"])
                    if amount > account["balance"]:
                        raise OverdraftRefused(amount)
                    account["balance"] -= amount
            """,
        },
        answer=r"\bOverdraftRefused\b",
        solution_answer="It raises OverdraftRefused.",
    ),
    Task(
        id="question-lockout",
        kind="question",
        text="After how many failed logins does an account get locked in this project?",
        files={
            "README.md": "# portal\n\nThe customer portal.\n",
            "portal/__init__.py": "",
            "portal/limits.py": """
                MIN_PASSWORD_LENGTH = 12
                MAX_ATTEMPTS = 17
                SESSION_MINUTES = 45
            """,
            "portal/auth.py": """
                from portal.limits import MAX_ATTEMPTS


                def record_failed_login(user):
                    user.failures += 1
                    if user.failures >= MAX_ATTEMPTS:
                        user.locked = True
            """,
            "portal/profile.py": """
                def display_name(user):
                    return user.nickname or user.email
            """,
        },
        answer=r"\b(17(th)?|seventeen)\b",
        solution_answer="After 17 failed logins.",
    ),
    Task(
        id="rename-fmt",
        kind="rename",
        text="fmt_name is a poor name. Rename that function to full_name across the codebase.",
        files={
            "people.py": """
                SEPARATOR = " "


                def fmt_name(first, last):
                    return SEPARATOR.join([first, last]).title()
            """,
            "letters.py": """
                from people import fmt_name


                def greeting(first, last):
                    name = fmt_name(first, last)
                    return f"Dear {name},"
            """,
            "badges.py": """
                import people


                def badge(first, last):
                    return people.fmt_name(first, last).upper()
            """,
        },
        check="""
            import badges, letters, people
            assert people.full_name("ada", "king") == "Ada King"
            assert letters.greeting("bo", "li") == "Dear Bo Li,"
            assert badges.badge("bo", "li") == "BO LI"
            for module in (badges, letters, people):
                assert "fmt_name" not in Path(module.__file__).read_text()
        """,
        solution=tuple(
            Edit(path, "fmt_name", "full_name") for path in ("people.py", "letters.py", "badges.py")
        ),
    ),
]
