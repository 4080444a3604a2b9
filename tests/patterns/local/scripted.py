"""A model that needs no torch: one token per character, and a script for what it wants next."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from lazy_dagster.patterns.local import LocalModel

STOP = "\0"
SILENT = "\1"


class ScriptedEngine:
    context, vocabulary = 300, 128
    stops, silent = frozenset({ord(STOP)}), (ord(SILENT),)
    opening, before_answer, after_answer = b"<", b">", b"|"

    def __init__(self, script):
        self.script = script
        self.batches = []

    def encode(self, text):
        return list(text.encode())

    def decode(self, tokens):
        return bytes(tokens).decode()

    def extend(self, rows):
        self.batches.append(len(rows))
        pasts = [(*past, self.decode(tokens)) for past, tokens in rows]
        return [(past, self.logits("".join(past))) for past in pasts]

    def logits(self, text):
        logits = np.full(self.vocabulary, -20, np.float32)
        prompt, _, answer = text.rpartition(">")
        for character, logit in self.script(prompt, answer).items():
            logits[ord(character)] = logit
        return logits

    dump, parse = staticmethod(str.encode), staticmethod(bytes.decode)


@dataclass(frozen=True)
class Scripted(LocalModel):
    """`script(prompt, answer so far)` gives the logits of the characters it has in mind."""

    script: Callable[[str, str], dict[str, float]] | None = None

    @property
    def identity(self):
        return self.source

    @cached_property
    def engine(self):
        return ScriptedEngine(self.script)

    def load(self):
        return self.engine


def wanting(*answers, name="scripted"):
    """A model that says the first of these answers that it still can, else tries to stop."""

    def script(prompt, so_far):
        wishes = {STOP: -10.0}
        for rank, answer in reversed(list(enumerate(answers))):
            if answer.startswith(so_far):
                wishes[(answer + STOP)[len(so_far)]] = -float(rank)
        return wishes

    return Scripted(name, script=script)


def _recall(prompt, so_far):
    if so_far:
        return {STOP: 0.0}
    known = [character for character in prompt if character.isdigit()]
    # With no evidence it guesses, and is all but sure that the answer is not 7.
    return {known[0]: 0.0} if known else {"1": 0.1, "2": 0.0, "3": 0.0, "7": -60.0}


def recalling():
    """A model that answers with the digit it has read."""
    return Scripted("recalling", script=_recall)
