"""A run's permission settings, in a form that is quick to consult."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from graphcoder.config.settings import RunSettings
from graphcoder.locations import SOURCE_DIR
from graphcoder.policy import protected
from graphcoder.policy.patterns import PathPatterns
from graphcoder.policy.rules import RuleList
from graphcoder.workspace.paths import Workspace
from graphcoder.workspace.sandboxing.sandbox import Sandbox

_LIKE_EDIT = ("MultiEdit", "ReplaceLines", "NotebookEdit")


class Policy:
    """Making one touches no file. Asking it about a path may, so do that off the event loop.

    Methods that take `forms` want a path as it is spelled and as it resolves.
    """

    def __init__(
        self,
        root: Path,
        settings: RunSettings,
        grants: Sequence[str] = (),
        copy: Path | None = None,
    ) -> None:
        """With `copy`, that is the workspace, and all that is said of `root` holds in it."""
        self._root, self._copy = root, copy
        permissions = settings.permissions
        self.settings = settings
        self.mode = permissions.default_mode
        self.allow = RuleList([*permissions.allow, *grants], "allow", root, copy)
        self.ask = RuleList(permissions.ask, "ask", root, copy)
        self.deny = RuleList(permissions.deny, "deny", root, copy)
        also = tuple(map(Path, permissions.additional_directories))
        self.workspace = Workspace(copy or root, also, self.hidden, root if copy else None)

    @property
    def sandbox(self) -> Sandbox | None:
        settings = self.settings
        if not settings.sandbox:
            return None
        writable = tuple(map(Path, settings.sandbox_writable))
        return Sandbox(self.workspace, settings.sandbox_network, writable, self.read_only)

    @cached_property
    def of_origin(self) -> "Policy":
        """The same restrictions, in the folder of which the workspace is a copy."""
        return Policy(self._root, self.settings) if self._copy else self

    def approval(self, tool: str) -> str | None:
        tools = self.settings.tools
        own = tools.get(tool) or (tools.get("Edit") if tool in _LIKE_EDIT else None)
        return own.approval if own else None

    def hidden(self, path: Path) -> bool:
        return self.read_denial(path) is not None

    def stops_search(self, *forms: Path) -> bool:
        """Whether a search that merely passes by must be refused.

        Installed packages come with certificates and test keys, which are nobody's secret.
        """
        if self.read_denial(*forms) is None:
            return False
        own = self.settings.permissions.unreadable
        for path in forms:
            pattern = self._unreadable.match(path)
            is_default = pattern in protected.KEY_FILES and pattern not in own
            if not (is_default and protected.is_installed(path, self.workspace.root)):
                return True
        return self.deny.for_path("Read", *forms) is not None

    def read_denial(self, *forms: Path) -> str | None:
        """Why the path may not be read, as the end of a sentence."""
        if rule := self.deny.for_path("Read", *forms):
            return f"by the rule {rule}"
        for path in forms:
            pattern = self._unreadable.match(path)
            if pattern == ".env" and protected.is_virtualenv(path, self.workspace.root):
                continue
            if pattern:
                return f"because it may hold secrets ({pattern} is in permissions.unreadable)"
        return None

    def write_denial(self, *forms: Path) -> str | None:
        if why := self.read_denial(*forms) or self.edit_denial(*forms):
            return why
        for path in forms:
            if pattern := self._unwritable.match(path):
                return f"because {pattern} is in permissions.unwritable"
        return None

    def edit_denial(self, *forms: Path) -> str | None:
        """The denials that hold for programs too, which may well change .git or node_modules."""
        # What is written in a copy may be applied to the original.
        originals = [self._root / self.workspace.name(p) for p in forms] if self._copy else forms
        if any(path.is_relative_to(SOURCE_DIR) for path in originals):
            return "because graphcoder's installed source is not writable"
        rule = self.deny.for_path("Edit", *forms)
        return f"by the rule {rule}" if rule else None

    def grants_power(self, *forms: Path) -> bool:
        return any(map(self._powerful.match, forms))

    def read_only(self, path: Path) -> bool:
        """What even a sandboxed command must leave as it is."""
        return self.grants_power(path) or self.edit_denial(path) is not None

    @cached_property
    def _unreadable(self) -> PathPatterns:
        own = protected.own_secrets([self._root, *self.workspace.also])
        # Ours come last, so that lifting `.env` for a project does not expose the API keys.
        return self._patterns(*protected.UNREADABLE, *self.settings.permissions.unreadable, *own)

    @cached_property
    def _unwritable(self) -> PathPatterns:
        return self._patterns(*protected.UNWRITABLE, *self.settings.permissions.unwritable)

    @cached_property
    def _powerful(self) -> PathPatterns:
        return self._patterns(*protected.powerful(self._root, self.settings.config_file))

    def _patterns(self, *patterns: str) -> PathPatterns:
        return PathPatterns(patterns, self._root, broad=True, copy=self._copy)
