"""Tools that act on the conversation and not on the world. The graph does their work."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from graphcoder.config.markdown import DEFAULT_AGENT, AgentType
from graphcoder.policy.access import Access
from graphcoder.tools.base import Tool, ToolContext, ToolResult
from graphcoder.tools.lenient import LenientArguments

MOST_TODOS = 50


def _labelled(option: Any) -> Any:
    return {"label": option} if isinstance(option, str) else option


class Task(LenientArguments):
    description: str = Field(default="", description="A few words")
    prompt: str = Field(min_length=1)
    subagent_type: str = DEFAULT_AGENT


class Todo(LenientArguments):
    content: str = Field(min_length=1)
    status: Literal["pending", "in_progress", "completed"] = "pending"


class TodoWrite(LenientArguments):
    todos: list[Todo] = Field(max_length=MOST_TODOS)


class ExitPlanMode(LenientArguments):
    plan: str = Field(min_length=1)


class Choice(LenientArguments):
    label: str
    description: str = ""


class Question(LenientArguments):
    question: str
    options: list[Annotated[Choice, BeforeValidator(_labelled)]] = Field(max_length=9)
    multi_select: bool = Field(default=False, alias="multiSelect")


class AskUserQuestion(LenientArguments):
    questions: list[Question] = Field(min_length=1, max_length=4)


async def _in_the_graph(arguments: Any, ctx: ToolContext) -> ToolResult:
    return ToolResult("This tool works only inside a turn.", ok=False)


TASK = Tool(
    name="Task",
    description="Give work to a subagent, which sees only your prompt and returns its answer.",
    arguments=Task,
    access=lambda arguments: Access("delegate", arguments.subagent_type),
    run=_in_the_graph,
)
TODO_WRITE = Tool(
    name="TodoWrite",
    description="Replace your checklist. For work of several steps.",
    arguments=TodoWrite,
    access=lambda arguments: Access("talk"),
    run=_in_the_graph,
)
EXIT_PLAN_MODE = Tool(
    name="ExitPlanMode",
    description="Show the user your plan. If they accept it, plan mode ends.",
    arguments=ExitPlanMode,
    access=lambda arguments: Access("plan", arguments.plan),
    run=_in_the_graph,
)
ASK_USER_QUESTION = Tool(
    name="AskUserQuestion",
    description="Put a choice to the user that only they can make.",
    arguments=AskUserQuestion,
    access=lambda arguments: Access("talk"),
    run=_in_the_graph,
)


def task_tool(agents: Mapping[str, AgentType]) -> Tool[Task]:
    kinds = "; ".join(f"{name} ({agent['description']})" for name, agent in agents.items())
    return replace(TASK, description=f"{TASK.description} Types: {kinds}.")
