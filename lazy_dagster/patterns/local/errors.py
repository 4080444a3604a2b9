"""Why a local model gave no result."""

from typing import Self


class NoAnswer(RuntimeError):
    """No finished answer satisfies the grammar, the application and the token budget."""

    @classmethod
    def within(cls, max_tokens: int) -> Self:
        """The budget ran out. A cut-off answer is never passed off as a whole one."""
        return cls(
            f"No acceptable answer finished within {max_tokens} tokens. "
            "Raise max_tokens, or bound the answer with a grammar."
        )


class WrongModel(ValueError):
    """State that one model computed was given to another."""
