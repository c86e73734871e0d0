"""Offers the embedded model to someone who has no other."""

from graphcoder.models.local import names as local
from graphcoder.models.routes import NoModelError
from graphcoder.ui.shell.session import Session


def mention(session: Session, error: NoModelError) -> None:
    session.say(str(error), "yellow")
    if local.is_installed():
        session.say("Type a task, and you are offered that model. /model local takes it now.")


async def if_no_model(session: Session) -> None:
    """Asked before a task, and not at the launch, where a question would swallow typing."""
    if session.setup is not None or not local.is_installed():
        return
    try:
        await session.switch()
    except NoModelError:
        question = f"Run {local.ABOUT}? [Y/n]"
        if await session.terminal.key(question, "y: run it on this machine · n: no", "yn") == "y":
            await session.switch(model=local.LOCAL)
