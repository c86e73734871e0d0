"""Made-up secrets. They are put together at run time, so that no scanner takes them for real."""

import json
import random
import string
import zlib
from contextlib import suppress


def made_up(seed, length=28, letters=string.ascii_letters + string.digits):
    return "".join(random.Random(seed).choices(letters, k=length))


def github_token(seed):
    return "ghp" + "_" + made_up(seed, 36)


def private_key(seed):
    """The key's text, and the lines of it that are secret."""
    lines = [made_up(f"{seed}{n}", 64) for n in range(8)] + [made_up(seed, 14) + "=="]
    kind = "PRIVATE " + "KEY-----"
    return "\n".join([f"-----BEGIN {kind}", *lines, f"-----END {kind}\n"]), lines


def leaked(agent, home, *secrets):
    """Those that the provider was sent, or that are in a file of the store."""
    places = [json.dumps(request.body).encode() for request in agent.provider.requests]
    places += [path.read_bytes() for path in home.rglob("*") if path.is_file()]
    assert len(places) > len(agent.provider.requests) > 0
    for data in list(places):
        with suppress(zlib.error):
            places.append(zlib.decompress(data))
    return [secret for secret in secrets if any(secret.encode() in data for data in places)]
