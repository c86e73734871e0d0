"""The variables that lead a command's tools to the places and the proxy that the sandbox has."""

from collections.abc import Callable
from pathlib import Path

from graphcoder.workspace.paths import real_path
from graphcoder.workspace.sandbox.network import Network

_HOSTS_SERVICES = ("XDG_RUNTIME_DIR", "SSH_AUTH_SOCK", "DBUS_SESSION_BUS_ADDRESS")
# These tools fail outright if they cannot write there. `uvx` locks the folder of installed tools.
_CACHES = {"UV_CACHE_DIR": ".cache/uv", "GOCACHE": ".cache/go-build", "npm_config_cache": ".npm"}
_CACHES |= {"UV_TOOL_DIR": ".local/share/uv/tools"}
_USUAL_PROXIES = ("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY")
_YARNS_PROXIES = ("YARN_HTTP_PROXY", "YARN_HTTPS_PROXY")
_TOOLS_PROXIES = ("npm_config_proxy", "npm_config_https_proxy", "PIP_PROXY", "CARGO_HTTP_PROXY")
_UNPROXIED = "localhost,127.0.0.1,::1,0.0.0.0"


def with_folders(
    usual: dict[str, str], tmp: Path, is_writable: Callable[[Path], bool]
) -> dict[str, str]:
    """Move the temporary folder and the caches to `tmp`, unless they are writable."""
    changed = {name: value for name, value in usual.items() if name not in _HOSTS_SERVICES}
    if not is_writable(real_path(usual.get("TMPDIR") or "/tmp")):
        changed = {name: changed[name] for name in changed.keys() - {"TMP", "TEMP"}}
        changed["TMPDIR"] = str(tmp)
    for name, folder in _CACHES.items():
        if not is_writable(real_path(usual.get(name) or Path.home() / folder)):
            changed[name] = str(tmp / folder)
    return changed


def with_proxy(usual: dict[str, str], network: Network) -> dict[str, str]:
    """Name our proxy in place of the user's, which ours then goes through."""
    port = network.proxy_port
    names = [*_USUAL_PROXIES, *_YARNS_PROXIES]
    names += _TOOLS_PROXIES if network.sources.has_tool_proxy else ()
    replaced = {name.lower() for name in (*names, "all_proxy")}
    changed = {name: value for name, value in usual.items() if name.lower() not in replaced}
    changed |= dict.fromkeys(names, f"http://127.0.0.1:{port}")
    changed |= dict.fromkeys(("no_proxy", "NO_PROXY"), _UNPROXIED)
    # Java reads none of those. A Gradle daemon of the user's would work outside the sandbox.
    java = " ".join(f"-D{s}.proxyHost=127.0.0.1 -D{s}.proxyPort={port}" for s in ("http", "https"))
    for name, more in (
        ("MAVEN_OPTS", "-Daether.connector.http.useSystemProperties=true"),
        ("GRADLE_OPTS", "-Dorg.gradle.daemon=false"),
    ):
        changed[name] = f"{usual.get(name, '')} {java} {more}".strip()
    return changed
