"""What can go wrong in an agent's run."""

from lazy_dagster.agents.transcript import Transcript


class AgentError(Exception):
    """An agent gave no answer. Unless it is a `DeadEnd`, a resume keeps the turns so far."""


class ModelUnavailable(AgentError):
    """The model could not be reached, was overloaded, or the account may spend no more."""


class RequestRejected(AgentError):
    """The API refused the request itself, or its credentials; sending it again cannot help."""


class RequestForbidden(AgentError):
    """A real request was about to be sent while they are switched off."""


class AgentTimeout(AgentError, TimeoutError):
    """The agent's `timeout` ran out."""


class DeadEnd(AgentError):
    """The conversation itself failed, so a retry starts a new one. `transcript` shows how."""

    transcript: Transcript


class Refused(DeadEnd):
    """The model declined to answer."""


class Truncated(DeadEnd):
    """The reply was cut short by `max_tokens`, the context window or an unknown cause."""


class TurnLimit(DeadEnd):
    """There was no accepted answer within `max_turns`."""


class InvalidOutput(DeadEnd):
    """No answer fitted the output type and passed `verify` within `max_repairs`."""


class Guarded(DeadEnd):
    """An input or output guard objected."""


class Stopped(DeadEnd):
    """The policy ended the run."""


class ToolError(Exception):
    """Raise this in a tool to tell the model what went wrong and let it carry on."""
