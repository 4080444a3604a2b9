"""Findings for the terminal, and as JUnit XML and Markdown for CI."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import groupby
from xml.etree import ElementTree

from lazy_dagster.cli.findings import Finding
from lazy_dagster.cli.output import lines, print_table, say, state, state_counts, text
from lazy_dagster.registry.errors import address

_ROWS_PRINTED = 30
_ROWS_IN_MARKDOWN = 100


def print_summary(findings: Sequence[Finding]) -> None:
    """The first checks that did not pass, then the counts of each suite."""
    problems = _problems(findings)
    listing = [
        (state(f.outcome), address(f.asset, f.key), text(f.check, "bold"), lines(f.message))
        for f in problems[:_ROWS_PRINTED]
    ]
    print_table(None, listing, "lwww")
    if more := problems[_ROWS_PRINTED:]:
        say(text(f"and {len(more):,} more; see --json", "dim"))
    suites = dict.fromkeys(f.suite for f in findings)
    counts = {suite: _counts([f for f in findings if f.suite == suite]) for suite in suites}
    print_table(None, [(text(name, "bold"), state_counts(n)) for name, n in counts.items()], "ll")


def junit(findings: Sequence[Finding], failing: Sequence[str]) -> str:
    """A suite for each plan or dbt project. The outcomes in `failing` are its failures."""
    root = ElementTree.Element("testsuites", _totals("lazy-dagster", findings, failing))
    for name, group in groupby(findings, lambda finding: finding.suite):
        members = list(group)
        suite = ElementTree.SubElement(root, "testsuite", _totals(name, members, failing))
        for f in members:
            title = text(f"{f.check} [{f.key}]" if f.key else f.check).plain
            about = {"classname": text(f.asset).plain, "name": title, "time": f"{f.seconds:.3f}"}
            case = ElementTree.SubElement(suite, "testcase", about)
            # XML cannot hold control characters even as entities, so they go in as escapes.
            message, body = text(f.message).plain, lines(f"{f.message}\n{f.details}".strip()).plain
            if f.outcome in failing:
                ElementTree.SubElement(case, "failure", message=message).text = body
            elif f.outcome == "skipped":
                ElementTree.SubElement(case, "skipped", message=message)
            elif f.outcome == "warning":
                ElementTree.SubElement(case, "system-out").text = f"warning: {body}"
    ElementTree.indent(root)
    return ElementTree.tostring(root, "unicode", xml_declaration=True)


def markdown(findings: Sequence[Finding], failing: Sequence[str]) -> str:
    """The verdict, the counts, and a row for each check that did not pass."""
    counts = _counts(findings)
    verdict = "failed" if any(counts[outcome] for outcome in failing) else "passed"
    page = [f"## Checks {verdict}", "", ", ".join(f"{n:,} {k}" for k, n in counts.items() if n)]
    if problems := _problems(findings):
        page += ["", "| Outcome | Asset | Key | Check | Message |", "|---|---|---|---|---|"]
    for f in problems[:_ROWS_IN_MARKDOWN]:
        cells = (f.outcome, *map(_escaped, (f.asset, f.key, f.check, f.message[:500])))
        page.append(f"| {' | '.join(cells)} |")
    if more := problems[_ROWS_IN_MARKDOWN:]:
        page += ["", f"And {len(more):,} more."]
    return "\n".join(page) + "\n"


def _problems(findings: Sequence[Finding]) -> list[Finding]:
    return [f for outcome in ("failed", "warning") for f in findings if f.outcome == outcome]


def _counts(findings: Sequence[Finding]) -> dict[str, int]:
    counts = Counter[str](finding.outcome for finding in findings)
    return {name: counts[name] for name in ("failed", "warning", "passed", "skipped")}


def _totals(name: str, findings: Sequence[Finding], failing: Sequence[str]) -> dict[str, str]:
    counts = _counts(findings)
    return {
        "name": text(name).plain,
        "tests": str(len(findings)),
        "failures": str(sum(counts[outcome] for outcome in failing)),
        "errors": "0",
        "skipped": str(counts["skipped"]),
        "time": f"{sum(finding.seconds for finding in findings):.3f}",
    }


def _escaped(cell: str) -> str:
    return re.sub(r"[!-/:-@\[-`{-~]", r"\\\g<0>", text(" ".join(cell.split())).plain)
