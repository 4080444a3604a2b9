"""Random plans that pay, under crashes, deploys, restores, corrections and an unreliable bank.

`DEPLOY_SEEDS=1000 pytest tests/runtime/test_random_deploys.py -k each_deed` runs more.
"""

import json
import os
import random
from collections import Counter

import pytest

from lazy_dagster import Registry
from lazy_dagster.journal import approvals, duplicates, effects, holds
from lazy_dagster.journal.states import Fate
from lazy_dagster.runtime import DecisionError, pending
from lazy_dagster.runtime.nodes import effect, left_behind
from tests.runtime.bank import run
from tests.runtime.deploys import DAY, FORMATS, Bank, Release, partitions
from tests.runtime.processes import killed_at

SEEDS = range(int(os.environ.get("DEPLOY_SEEDS", "12")))


class Company:
    """Its operator is honest: a verdict says what the bank's books say.

    `allowed` counts, for each deed, the verdicts that let it be paid once more.
    """

    def __init__(self, seed, folder):
        folder.mkdir()
        self.rng, self.folder, self.bank = random.Random(seed), folder, Bank(folder)
        self.registry, self.backups = Registry(folder / "registry"), []
        self.release, self.amounts = Release.random(self.rng), {1: 10, 2: 20}
        self.allowed, self.approved = Counter(), set()
        self.send_statement()

    def send_statement(self):
        rows = [{"id": id, "ref": f"INV-{id}", "amount": n} for id, n in self.amounts.items()]
        self.bank.statement.write_text(json.dumps(rows))

    def run(self, mode="auto"):
        """If a partition's new spelling is refused, the operator goes back to the old one."""
        for format in (self.release.format, *FORMATS):
            try:
                options = {"mode": mode, "partitions": partitions(format)}
                return run(
                    self.release.plan(self.bank), self.registry, DAY.strftime(format), **options
                )
            except ValueError as refusal:
                assert "another spelling" in str(refusal)
        raise AssertionError("every spelling is refused")

    def crash(self):
        point = self.rng.choice([None, "effect.claimed", "effect.performed"])
        killed_at(point, self.run, self.rng.randint(1, 2 if point else 30))

    def deploy(self):
        self.release = self.release.edited(self.rng)

    def correct(self):
        self.amounts[self.rng.randint(1, 3)] = self.rng.randint(1, 99)
        self.send_statement()

    def back_up(self):
        self.backups.append(self.registry.backup(self.folder / os.urandom(4).hex()))

    def restore(self):
        if self.backups:
            self.registry.close()
            self.registry = Registry(self.backups.pop())

    def upset_the_bank(self):
        self.bank.misbehave_once(self.rng.choice(["refuse", "lose the answer", "late"]))
        self.run()
        self.run()

    def answer(self):
        self.bank.catch_up()
        for wait in pending(self.registry):
            if wait.id in [each.id for each in pending(self.registry)]:
                self._approve(wait) if wait.kind == "approval" else self._settle(wait)

    def _approve(self, wait):
        try:
            wait.approve(by="cfo")
        except DecisionError as refusal:
            assert "has changed" in str(refusal)
            return
        invoice = self.registry.get(next(iter(wait.covers.values())))
        self.approved.add((wait.node.partition("_")[0], invoice["id"], invoice["amount"]))

    def _settle(self, wait):
        record = effects.by_ids(self.registry, [wait.id])[wait.id]
        deed = self._deed(record)
        is_paid = bool(self.bank.payments(deed))
        match wait.kind:
            case "doubt" | "held":
                verdict = "happened" if is_paid else "not_happened"
            case "duplicate":
                twin = effects.by_ids(self.registry, [record.twin])[record.twin]
                verdict = "same" if self._deed(twin) == deed else "different"
            case "changed":
                verdict = self.rng.choice(["keep", "repeat"]) if is_paid else "repeat"
            case "abandoned":
                verdict = "keep"
        self.allowed[deed] += verdict == "repeat" or wait.kind == "abandoned"
        wait.settle(verdict, by="ops", value="paid" if verdict == "happened" else None)

    def _deed(self, record):
        return record.node.partition("_")[0], self.registry.get(record.inputs["invoice"])["id"]

    def check_the_books(self):
        entries = self.bank.entries("paid")
        for deed, count in Counter(tuple(entry["deed"]) for entry in entries).items():
            assert count <= 1 + self.allowed[deed], f"{deed} was paid {count} times"
        gated = {payment.purpose for payment in self.release.payments if payment.approved}
        for entry in (entry for entry in entries if entry["deed"][0] in gated):
            assert (*entry["deed"], entry["amount"]) in self.approved, f"{entry} had no approval"


def live_through(seed, folder):
    company = Company(seed, folder)
    weights = {"run": 6, "answer": 6, "deploy": 4, "crash": 2, "upset_the_bank": 2, "correct": 2}
    weights |= {"back_up": 1, "restore": 1}
    for event in company.rng.choices(list(weights), list(weights.values()), k=30):
        if event == "run":
            company.run(company.rng.choice(["auto", "resume", "fresh"]))
        else:
            getattr(company, event)()
        company.check_the_books()
    company.bank.misbehave_once("")
    for _ in range(30):
        if (result := company.run()).status == "done":
            break
        assert result.pending, f"nothing is listed as pending: {result}"
        company.answer()
    company.bank.catch_up()
    company.check_the_books()
    assert result.status == "done"
    for payment in company.release.payments:
        for id in company.amounts if payment.item_key else [1]:
            assert company.bank.payments((payment.purpose, id)), "a deed was never paid"
    company.registry.close()


@pytest.mark.parametrize("seed", SEEDS)
def test_random_deploys_pay_each_deed_once_and_as_approved(seed, tmp_path):
    live_through(seed, tmp_path / "company")


WITHOUT = {
    "earlier records": (effects.Effect, "must_be_accounted_for", False),
    "records inside steps": (left_behind, "inside_edited_steps", lambda *_: []),
    "duplicates": (duplicates, "twins", lambda *_: []),
    "holding a backup": (holds, "reason", lambda *_: None),
    "evidence": (effect, "fate_of", lambda _: Fate.REFUSED),
    "what a yes covers": (approvals.ApprovalRequest, "is_about", lambda *_: True),
}


@pytest.mark.slow
@pytest.mark.parametrize("rule", WITHOUT)
def test_the_books_go_wrong_without_any_one_rule(rule, tmp_path, monkeypatch):
    monkeypatch.setattr(*WITHOUT[rule])
    with pytest.raises(AssertionError, match=r"was paid \d+ times|had no approval"):
        for seed in range(200):
            live_through(seed, tmp_path / str(seed))
