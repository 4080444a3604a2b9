"""Agents as typed, durable steps: the model loop, its tools and its cost.

The Anthropic SDK, from the `agents` extra, is imported when the first request is sent.
"""

from lazy_dagster.agents.agent import Agent
from lazy_dagster.agents.budget import Budget
from lazy_dagster.agents.conversation import Conversation
from lazy_dagster.agents.errors import (
    AgentError,
    AgentTimeout,
    DeadEnd,
    Guarded,
    InvalidOutput,
    ModelUnavailable,
    Refused,
    RequestForbidden,
    RequestRejected,
    Stopped,
    ToolError,
    Truncated,
    TurnLimit,
)
from lazy_dagster.agents.mcp import mcp_tools
from lazy_dagster.agents.memory import Memory
from lazy_dagster.agents.model import Model
from lazy_dagster.agents.policy import Policy, Progress, Withhold
from lazy_dagster.agents.pricing import Price
from lazy_dagster.agents.review import Verdict
from lazy_dagster.agents.sandbox import SqlLimits
from lazy_dagster.agents.tools import Tool
from lazy_dagster.agents.transcript import Outcome, ToolCall, Transcript, transcripts

__all__ = [
    "Agent",
    "AgentError",
    "AgentTimeout",
    "Budget",
    "Conversation",
    "DeadEnd",
    "Guarded",
    "InvalidOutput",
    "Memory",
    "Model",
    "ModelUnavailable",
    "Outcome",
    "Policy",
    "Price",
    "Progress",
    "Refused",
    "RequestForbidden",
    "RequestRejected",
    "SqlLimits",
    "Stopped",
    "Tool",
    "ToolCall",
    "ToolError",
    "Transcript",
    "Truncated",
    "TurnLimit",
    "Verdict",
    "Withhold",
    "mcp_tools",
    "transcripts",
]
