"""Agents as typed, durable steps: the model loop, its tools and its cost.

The Anthropic SDK, from the `agents` extra, is imported when the first request is sent.
"""

from lazy_dagster._exports import public_names
from lazy_dagster.agents.agent import Agent as Agent
from lazy_dagster.agents.budget import Budget as Budget
from lazy_dagster.agents.conversation import Conversation as Conversation
from lazy_dagster.agents.errors import (
    AgentError as AgentError,
    AgentTimeout as AgentTimeout,
    DeadEnd as DeadEnd,
    Guarded as Guarded,
    InvalidOutput as InvalidOutput,
    ModelUnavailable as ModelUnavailable,
    Refused as Refused,
    RequestForbidden as RequestForbidden,
    RequestRejected as RequestRejected,
    Stopped as Stopped,
    ToolError as ToolError,
    Truncated as Truncated,
    TurnLimit as TurnLimit,
)
from lazy_dagster.agents.mcp import mcp_tools as mcp_tools
from lazy_dagster.agents.memory import Memory as Memory
from lazy_dagster.agents.model import Model as Model, Price as Price
from lazy_dagster.agents.policy import Policy as Policy, Progress as Progress, Withhold as Withhold
from lazy_dagster.agents.review import Verdict as Verdict
from lazy_dagster.agents.sandbox import SqlLimits as SqlLimits
from lazy_dagster.agents.tools import Tool as Tool
from lazy_dagster.agents.transcript import (
    Outcome as Outcome,
    ToolCall as ToolCall,
    Transcript as Transcript,
    transcripts as transcripts,
)

__all__ = public_names(globals())
