"""The shell's own keys. Editing and history search are prompt_toolkit's Emacs keys."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

from prompt_toolkit.filters import Condition, is_searching
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.keys import Keys

from graphcoder.ui.shell.dialogs import ENTER
from graphcoder.ui.shell.layout import Display

KEYS = {
    "Enter": "Send. During a turn, the model gets the message before its next step.",
    "Alt+Enter": "Start a new line.",
    "Tab": "Complete a command, its argument, or an @file.",
    "↑ ↓, Ctrl-R": "Go through the history, or search it.",
    "Shift-Tab": "Switch the permission mode.",
    "Alt+h": "Open the conversation in a pager.",
    "Ctrl-S": "Skip the checks or the review that is running.",
    "Ctrl-C": "Cancel the turn, or clear the line.",
    "Ctrl-D": "Leave.",
}


@dataclass
class Actions:
    """Where keys and lines go. Until the session has loaded, lines wait in `typed`."""

    typed: list[str] = field(default_factory=list)
    on_line: Callable[[str], None] | None = None
    mode_presses: int = 0
    act: Callable[[str], bool] | None = None

    def on_key(self, name: str) -> bool:
        """Handle `cancel`, `skip`, `mode` or `pager`, and return whether that did anything."""
        if self.act:
            return self.act(name)
        self.mode_presses += name == "mode"
        if name == "cancel":
            self.typed.clear()
        return False

    def submit(self, text: str) -> None:
        (self.on_line or self.typed.append)(text)


def key_bindings(
    display: Display, actions: Actions, enter: Callable[[], None], press: Callable[[str, str], None]
) -> KeyBindings:
    bindings = KeyBindings()
    has_dialog = Condition(lambda: display.dialog is not None)
    typing = ~has_dialog & ~is_searching

    def cancel(event: KeyPressEvent) -> None:
        if not display.is_away and not actions.on_key("cancel"):
            event.current_buffer.reset()

    def leave(event: KeyPressEvent) -> None:
        if event.current_buffer.text:
            event.current_buffer.delete()
        else:
            actions.submit("exit")

    def shift_tab(event: KeyPressEvent) -> None:
        if event.current_buffer.complete_state:
            event.current_buffer.complete_previous()
        else:
            actions.on_key("mode")

    bindings.add(Keys.Any, filter=has_dialog, eager=True)(
        partial(_to_dialog, display, actions, press)
    )
    bindings.add("enter", filter=typing)(lambda event: enter())
    bindings.add("escape", "enter", filter=typing)(
        lambda event: event.current_buffer.newline(False)
    )
    bindings.add("c-c", filter=typing)(cancel)
    bindings.add(Keys.SIGINT, filter=typing)(cancel)
    bindings.add("c-d", filter=typing)(leave)
    bindings.add("s-tab", filter=typing)(shift_tab)
    bindings.add("c-i", filter=typing)(_complete)
    bindings.add("c-s", filter=typing)(_calling(actions, "skip"))
    bindings.add("escape", "h", filter=typing)(_calling(actions, "pager"))
    bindings.add("c-z")(lambda event: event.app.suspend_to_background())
    return bindings


def _to_dialog(
    display: Display, actions: Actions, press: Callable[[str, str], None], event: KeyPressEvent
) -> None:
    key = event.key_sequence[0].key
    name = key.value if isinstance(key, Keys) else key
    following = event.key_processor.input_queue
    if key == Keys.Escape and following:
        # Not the Escape key, but the start of Alt and another.
        if following.popleft().key == "h":
            actions.on_key("pager")
    elif not display.is_away:
        pasted = (
            event.data.replace("\r\n", "\n").replace("\r", "\n")
            if key == Keys.BracketedPaste
            else ""
        )
        press(ENTER if name in ("c-m", "c-j") else name, pasted)


def _calling(actions: Actions, name: str) -> Callable[[KeyPressEvent], None]:
    def handler(event: KeyPressEvent) -> None:
        actions.on_key(name)

    return handler


def _complete(event: KeyPressEvent) -> None:
    buffer = event.current_buffer
    if buffer.complete_state:
        buffer.complete_next()
    else:
        buffer.start_completion(select_first=True)
