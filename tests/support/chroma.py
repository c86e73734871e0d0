"""A real `chroma run` of the tests' own, on loopback."""

import subprocess
import sysconfig
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx

from tests.support.processes import eventually, free_port

_COLLECTIONS = "/api/v2/tenants/default_tenant/databases/default_database/collections"


class Chroma:
    def __init__(self, port):
        self.port = port
        self.url = f"http://127.0.0.1:{port}"
        self._client = httpx.Client(base_url=self.url, trust_env=False, timeout=30)

    def ask(self, method, route="", **body):
        reply = self._client.request(method, _COLLECTIONS + route, json=body or None)
        return reply.raise_for_status().json()

    def sizes(self):
        """How many vectors each collection holds, in order."""
        return sorted(self.ask("GET", f"/{found['id']}/count") for found in self.ask("GET"))

    def empty(self):
        for found in self.ask("GET"):
            self.ask("DELETE", f"/{found['name']}")

    def answers(self):
        with suppress(httpx.HTTPError):
            return self.ask("GET") == []
        return False


@contextmanager
def serving(folder):
    """The program comes with the chromadb package."""
    server, program = Chroma(free_port()), Path(sysconfig.get_path("scripts"), "chroma")
    command = [program, "run", "--path", "data", "--host", "127.0.0.1", "--port", str(server.port)]
    options = {"cwd": folder, "env": {"HOME": str(folder), "ANONYMIZED_TELEMETRY": "False"}}
    with (
        (folder / "log").open("wb") as log,
        subprocess.Popen(command, stdout=log, stderr=log, **options) as process,
    ):
        try:
            assert eventually(server.answers, 60), (folder / "log").read_text()
            yield server
        finally:
            process.kill()
