"""Live model state that can fork, and that moves only when the application commits a token."""

import copy
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray

from lazy_dagster.patterns.local.grammar import Grammar
from lazy_dagster.patterns.local.model import LocalModel, WrongModel

Logits = NDArray[np.floating[Any]]
_PREFILL = 1024  # Tokens read per forward pass, which bounds the size of the attention mask.


class NoAnswer(RuntimeError):
    """No finished answer satisfies the grammar, the application and the token budget."""

    @classmethod
    def within(cls, max_tokens: int) -> Self:
        """The budget ran out. A cut-off answer is never passed off as a whole one."""
        return cls(
            f"No acceptable answer finished within {max_tokens} tokens. "
            "Raise max_tokens, or bound the answer with a grammar."
        )


@dataclass(frozen=True)
class Proposal:
    """A candidate token, and the whole answer as it would read if the token were committed."""

    token: int
    text: str
    is_stop: bool


@dataclass(frozen=True)
class _State:
    """All of a branch but its tensors."""

    seed: int
    temperature: float
    bias: tuple[tuple[int, float], ...] = ()
    tokens: tuple[int, ...] = ()
    phase: Literal["reading", "answering", "finished"] = "reading"
    answer: tuple[int, ...] = ()
    log_probability: float = 0.0
    grammar: Grammar | None = None
    grammar_start: int = 0


@dataclass(frozen=True)
class SavedBranch:
    """A branch as plain data: put it in the registry, or return it from a step."""

    model: str
    state: _State = field(repr=False)
    logits: bytes = field(repr=False)
    segments: tuple[bytes, ...] = field(repr=False)


class Branch:
    """One conversation's live state. It reads text, is asked, and then answers token by token.

    Sampling depends on the seed and the position alone; `temperature=0` is greedy. A call that
    fails leaves the branch as it was. Leaving a `with` block prunes it. One thread at a time.
    """

    def __init__(self, model: LocalModel, *, seed: int = 0, temperature: float = 0.0) -> None:
        self.model = model
        self._engine = model.load()
        self._state = _State(0, 0.0)
        self._past: tuple[Any, ...] = ()
        self._logits: Logits = np.empty(0, np.float32)
        self._matcher: Any = None
        self.pruned = False
        self.reseed(seed, temperature)

    @property
    def tokens(self) -> tuple[int, ...]:
        """Every token that the model has taken in."""
        return self._state.tokens

    @property
    def answer(self) -> str:
        """The text committed since the last `ask`."""
        return self._engine.decode(self._state.answer)

    @property
    def finished(self) -> bool:
        """Whether a stop token has ended the answer."""
        return self._state.phase == "finished"

    @property
    def likelihood(self) -> float:
        """The answer's mean log probability per token, before steering and grammar."""
        return self._state.log_probability / max(1, len(self._state.answer) + self.finished)

    @property
    def logits(self) -> Logits:
        """A copy of the model's own scores for the next token."""
        self._require_live()
        return self._logits.copy()

    def read(self, text: str) -> Self:
        """Add text to the user's message. After an answer, this opens the next message."""
        return self._prefill(text, [])

    def ask(self, text: str = "") -> Self:
        """Read the text, close the message and begin an answer."""
        self._prefill(text, self._engine.before_answer)
        return self._set(phase="answering")

    def fork(self) -> Self:
        """An independent branch that shares this one's tensors. Runs no forward pass."""
        self._require_live()
        return copy.copy(self)

    def reseed(self, seed: int, temperature: float | None = None) -> Self:
        """Change the sampler. Forks that keep one seed make the same choices."""
        temperature = self._state.temperature if temperature is None else temperature
        if seed < 0 or not 0 <= temperature < math.inf:
            raise ValueError(f"Seed and temperature must be 0 or more, not {seed}, {temperature}.")
        return self._set(seed=int(seed), temperature=float(temperature))

    def steer(self, bias: Mapping[int, float]) -> Self:
        """Add these amounts to tokens' logits until steered again; `-inf` bans a token."""
        for token, amount in bias.items():
            if not (0 <= token < self._engine.vocabulary and amount < math.inf):
                raise ValueError(f"Cannot steer token {token} by {amount}: one is out of range.")
        return self._set(bias=tuple((int(token), float(by)) for token, by in bias.items()))

    def constrain(self, grammar: Grammar | None) -> Self:
        """Hold the rest of this answer to a grammar, or with `None` release it."""
        self._require_answering()
        self._matcher = grammar and self._engine.matcher(grammar)
        return self._set(grammar=grammar, grammar_start=len(self._state.answer))

    def proposals(self, logits: Logits | None = None) -> Iterator[Proposal]:
        """Every allowed token once, in the order of sampling without replacement. Commits nothing.

        `logits` replace the model's; steering, grammar and sampler still apply.
        """
        self._require_answering()
        state = self._state
        scores = self._shape(self._logits if logits is None else logits)
        if state.temperature:  # Ranking by score plus Gumbel noise is sampling.
            noise = np.random.default_rng([state.seed, len(state.tokens)]).gumbel(size=len(scores))
            scores = scores / state.temperature + noise
        allowed = np.flatnonzero(scores > -np.inf)
        for token in map(int, allowed[np.argsort(-scores[allowed])]):
            is_stop = token in self._engine.stops
            answer = state.answer if is_stop else (*state.answer, token)
            yield Proposal(token, self._engine.decode(answer), is_stop)

    def propose(self, logits: Logits | None = None) -> Proposal:
        """The first of `proposals`."""
        for proposal in self.proposals(logits):
            return proposal
        raise NoAnswer("Steering and the grammar together allow no token. Loosen one of them.")

    def commit(self, token: int) -> Self:
        """Make a token part of the state. One that is banned or ungrammatical is refused."""
        advance({self: token})
        return self

    def prune(self) -> None:
        """End the branch and free the tensors that no other branch shares. Its text stays."""
        self._past, self._logits, self._matcher, self.pruned = (), np.empty(0), None, True

    def save(self) -> SavedBranch:
        """Everything needed to carry on in another process, with no new prefill."""
        segments = tuple(map(self._engine.dump, self._past))
        logits = self.logits.astype("<f4").tobytes()
        return SavedBranch(self.model.identity, self._state, logits, segments)

    @classmethod
    def restore(cls, model: LocalModel, saved: SavedBranch) -> Self:
        """The branch that was saved. Raises `WrongModel` unless this very model computed it."""
        if saved.model != model.identity:
            raise WrongModel(
                f"This branch was saved by model {saved.model}, but {model.source} is "
                f"{model.identity}. Load that revision and dtype, or read the text again."
            )
        branch, state = cls(model), saved.state
        branch._state, branch._logits = state, np.frombuffer(saved.logits, "<f4")
        branch._past = tuple(map(branch._engine.parse, saved.segments))
        if state.grammar:
            branch._matcher = branch._engine.matcher(state.grammar)
            branch._matcher.consume_tokens(list(state.answer[state.grammar_start :]))
        return branch

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.prune()

    def _set(self, **changes: Any) -> Self:
        self._state = replace(self._state, **changes)
        return self

    def _require_live(self) -> None:
        if self.pruned:
            raise ValueError("This branch was pruned. Fork it first to keep its state.")

    def _require_answering(self) -> None:
        self._require_live()
        if self._state.phase != "answering":
            raise ValueError(f"This branch is {self._state.phase}. Begin an answer with ask().")

    def _require_room(self, count: int) -> None:
        if (total := len(self.tokens) + count) > self._engine.context:
            raise ValueError(
                f"{total:,} tokens exceed the {self._engine.context:,} that {self.model.source} "
                "can hold. Shorten the text, or use a model with a longer context."
            )

    def _prefill(self, text: str, closing: list[int]) -> Self:
        self._require_live()
        opening = self._engine.after_answer if self._state.phase != "reading" else []
        opening = opening if self.tokens else self._engine.opening
        tokens = [*opening, *self._engine.encode(text), *closing]
        self._require_room(len(tokens))
        past, logits = self._past, self._logits
        for start in range(0, len(tokens), _PREFILL):
            [(past, logits)] = self._engine.extend([(past, tokens[start : start + _PREFILL])])
        self._past, self._logits, self._matcher = past, logits, None
        old = self._state
        self._state = _State(old.seed, old.temperature, old.bias, (*old.tokens, *tokens))
        return self

    def _shape(self, logits: Logits) -> Logits:
        """The logits after steering, at `-inf` for every token that may not come next."""
        scores = logits.astype(np.float64)
        scores[self._engine.silent] = -np.inf
        for token, amount in self._state.bias:
            scores[token] += amount
        if self._matcher is not None:
            scores[np.frombuffer(self._matcher.compute_logit_bias(), np.uint8) == 0] = -np.inf
            if self._matcher.is_error():  # It then allows a stop, which would look like success.
                raise NoAnswer(f"The grammar cannot go on: {self._matcher.get_error()}")
        return scores

    def _record(self, token: int) -> None:
        state = self._state
        total = state.log_probability + float(log_softmax(self._logits)[token])
        if token in self._engine.stops:  # The chat template, not the model, closes a turn.
            self._set(phase="finished", log_probability=total)
            return
        if self._matcher is not None:
            self._matcher = self._matcher.deep_copy()  # Forks share the old one.
            self._matcher.consume_token(token)
        self._set(
            tokens=(*state.tokens, token), answer=(*state.answer, token), log_probability=total
        )


def advance(cohort: Mapping[Branch, int]) -> None:
    """Commit one token to each branch in a single forward pass: to all of them, or to none."""
    if len({branch._engine for branch in cohort}) > 1:
        raise WrongModel("A cohort must share one model and device. Advance each model's apart.")
    for branch, token in cohort.items():
        branch._require_answering()
        scores = branch._shape(branch._logits)
        if not (0 <= token < len(scores) and scores[token] > -np.inf):
            raise ValueError(f"Token {token} is not allowed here. Commit one of proposals().")
        branch._require_room(token not in branch._engine.stops)
    moving = [branch for branch, token in cohort.items() if token not in branch._engine.stops]
    rows = [(branch._past, [cohort[branch]]) for branch in moving]
    results = moving[0]._engine.extend(rows) if moving else []
    for branch, token in cohort.items():
        branch._record(int(token))
    for branch, (past, logits) in zip(moving, results, strict=True):
        branch._past, branch._logits = past, logits


def generate(branches: Sequence[Branch], max_tokens: int) -> None:
    """Advance the branches together until each has finished or taken `max_tokens` more tokens."""
    for _ in range(max_tokens):
        if not (live := [branch for branch in branches if not branch.finished]):
            return
        advance({branch: branch.propose().token for branch in live})


def log_softmax(logits: Logits) -> Logits:
    """Logits as log probabilities."""
    shifted: Logits = logits - logits.max()
    return shifted - math.log(np.exp(shifted).sum())
