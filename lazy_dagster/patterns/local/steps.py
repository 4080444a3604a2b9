"""The three patterns as step targets. Each gives finished text or raises `NoAnswer`."""

from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, fields

from lazy_dagster.patterns.local.branch import Branch, Proposal, SavedBranch
from lazy_dagster.patterns.local.grammar import Grammar
from lazy_dagster.patterns.local.model import LocalModel
from lazy_dagster.patterns.local.synthesis import synthesise
from lazy_dagster.patterns.local.tree_search import Gist, Score, likelihood, search, wording
from lazy_dagster.patterns.local.verifier import verify


@dataclass(frozen=True)
class Panel:
    """A task, and what each named expert knows: text to read, or state saved earlier."""

    task: str
    experts: dict[str, str | SavedBranch]


@dataclass(frozen=True)
class _Target:
    model: LocalModel
    _: KW_ONLY
    grammar: Grammar | None = None
    temperature: float = 0.0
    seed: int = 0
    max_tokens: int = 256

    @property
    def __name__(self) -> str:
        return type(self).__qualname__.lower()

    def __fingerprint__(self) -> dict[str, object]:
        settings = {field.name: getattr(self, field.name) for field in fields(self)}
        return settings | {"pattern": self.__name__, "model": self.model.identity}

    def _ask(self, prompt: str | SavedBranch) -> Branch:
        """A branch about to answer. One saved in the middle of an answer carries on with it."""
        if isinstance(prompt, str):
            branch = Branch(self.model).ask(prompt)
        else:
            branch = Branch.restore(self.model, prompt)
            if prompt.state.phase == "reading":
                branch.ask()
        branch.reseed(self.seed, self.temperature)
        return branch.constrain(self.grammar) if self.grammar else branch


@dataclass(frozen=True)
class Verified(_Target):
    """Answers a prompt with `verify`."""

    accepts: Callable[[Proposal], bool]

    def __call__(self, prompt: str | SavedBranch) -> str:
        with self._ask(prompt) as branch:
            return verify(branch, self.accepts, max_tokens=self.max_tokens)


@dataclass(frozen=True)
class TreeSearch(_Target):
    """Answers a prompt with `search`, giving the different answers, best first."""

    score: Score = likelihood
    _: KW_ONLY
    gist: Gist = wording
    width: int = 4
    fanout: int = 2
    stride: int = 8

    def __call__(self, prompt: str | SavedBranch) -> list[str]:
        with self._ask(prompt) as root:
            found = search(
                root,
                self.score,
                gist=self.gist,
                width=self.width,
                fanout=self.fanout,
                stride=self.stride,
                seed=self.seed,
                max_tokens=self.max_tokens,
            )
        return [branch.answer for branch in found]


@dataclass(frozen=True)
class Synthesis(_Target):
    """Answers a panel's task with `synthesise`. `weights` names every expert."""

    weights: Mapping[str, float]

    def __call__(self, panel: Panel) -> str:
        if panel.experts.keys() != self.weights.keys():
            raise ValueError(
                f"The panel's experts are {sorted(panel.experts)}, but the weights name "
                f"{sorted(self.weights)}. Give each expert a weight."
            )
        experts = {self._know(panel.experts[name]): self.weights[name] for name in self.weights}
        with Branch(self.model, seed=self.seed, temperature=self.temperature) as destination:
            return synthesise(
                destination, experts, panel.task, grammar=self.grammar, max_tokens=self.max_tokens
            )

    def _know(self, evidence: str | SavedBranch) -> Branch:
        if isinstance(evidence, str):
            return Branch(self.model).read(f"{evidence}\n\n")
        return Branch.restore(self.model, evidence)
