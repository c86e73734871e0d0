"""A small project to search."""

import os

from graphcoder.search.index import Index
from graphcoder.workspace.paths import Workspace
from tests.support.repositories import fill

SHOP = {
    "auth.py": 'def check_password(user, password):\n    """Verify credentials at login."""\n',
    "cart.py": "class Cart:\n    def add_item(self, item):\n        self.items.append(item)\n",
    "mail.js": "// Deliver a message over SMTP.\nfunction sendEmail(to) {\n  smtp.send(to)\n}\n",
}


def shop(root, more=None, hidden=(), **options):
    fill(root, SHOP | (more or {}))
    return view(root, hidden, **options)


def view(root, hidden=(), **options):
    options.setdefault("server", os.environ.get("GRAPHCODER_CHROMA_URL", ""))
    return Index(Workspace(root, hidden=lambda path: path.name in hidden), **options)


def paths(index, query, **options):
    return [hit.path for hit in index.search(query, per_file=1, **options).hits]


def many(count):
    return "".join(f"def step_{number}():\n    pass\n" for number in range(count))
