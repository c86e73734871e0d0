"""Takes a PostgreSQL URL apart, so that its password need never be shown or stored.

libpq quotes what it cannot parse, and takes part of a password with an `@` in it for the host.
So it is given the passwords apart from the rest.
"""

import os
import re
from dataclasses import dataclass, field
from urllib.parse import unquote

from graphcoder.environment import treat_as_password

_SCHEME = re.compile(r"postgres(?:ql)?(?:\+\w+)?://", re.IGNORECASE)
_QUERY = re.compile(r"\?(?=[a-z_]+=)")
_HOST = r"(?:\[[\w:.%]+\]|[\w.%-]*)(?::\d{1,5})?"
_PLACE = re.compile(rf"{_HOST}(?:,{_HOST})*(?:/[^/?\s]*)?")
_SECRETS = ("password", "sslpassword")


@dataclass(frozen=True)
class Address:
    url: str
    """The URL without any password."""
    place: str = ""
    """The hosts and the database."""
    typed: dict[str, str] = field(default_factory=dict, repr=False)
    """The passwords as they were written, by libpq's names."""

    @property
    def passwords(self) -> dict[str, str]:
        return {name: unquote(text) for name, text in self.typed.items()}


def parse(url: str) -> Address:
    """Take a URL apart. Raises ValueError, which quotes nothing of it."""
    scheme = _SCHEME.match(url)
    front, *query = _QUERY.split(url[scheme.end() if scheme else 0 :], maxsplit=1)
    login, _, place = front.rpartition("@")
    if not (scheme and url.isprintable() and _PLACE.fullmatch(place)):
        raise ValueError("must be a URL such as postgresql://user:password@host:5432/database")
    user, _, password = login.partition(":")
    typed, options = {"password": password} if password else {}, []
    for option in query[0].split("&") if query else ():
        name, _, value = option.partition("=")
        if name in _SECRETS:
            typed[name] = value
        elif option:
            options.append(option)
    who = user.replace("@", "%40") + "@" if user else ""
    rest = "?" + "&".join(options) if options else ""
    return Address(f"postgresql://{who}{place}{rest}", place, typed)


def checked(url: str) -> str:
    if url:
        parse(url)
    return url


def hide_password(url: str) -> None:
    """Keep the URL's password out of commands and stored text from now on."""
    address = parse(url)
    host = re.split("[:/,]", address.place)[0]
    for name, text in address.typed.items():
        for spelling in {text, unquote(text)} - {""}:
            treat_as_password(spelling, before=":", after=f"@{host}")
            if f"{name}={text}" in url:
                treat_as_password(spelling, before=f"{name}=", after="")
    if "password" not in address.typed and (implied := os.environ.get("PGPASSWORD")):
        treat_as_password(implied, before="PGPASSWORD=", after="")
