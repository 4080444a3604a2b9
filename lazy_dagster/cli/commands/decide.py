"""`approve`, `reject`, `reopen`, `settle` and `release`: record what a person has decided."""

import getpass
import sys
from typing import Annotated, Any, Literal, cast

import typer
from typer import Argument, Option

from lazy_dagster import runtime
from lazy_dagster.cli import values
from lazy_dagster.cli.commands.pending import print_details, where
from lazy_dagster.cli.errors import CliError
from lazy_dagster.cli.formats import count
from lazy_dagster.cli.options import Home, Json, PlanName, existing_registry
from lazy_dagster.cli.output import hint, note, print_json, say, text
from lazy_dagster.cli.targets import locate, runnable
from lazy_dagster.journal import approvals, decisions, settling
from lazy_dagster.registry import Registry

Request = Annotated[
    str, Argument(metavar="ID|PLAN", help="An id that `pending` lists, or a plan and then a key.")
]
Key = Annotated[str | None, Argument(help="The key, after a plan.")]
By = Annotated[str | None, Option(metavar="NAME", help="Who decides. By default your login name.")]
Comment = Annotated[str, Option("--comment", "-m", help="Why.", metavar="TEXT", show_default=False)]
Yes = Annotated[bool, Option("--yes", "-y", help="With a plan and key: do not show and ask.")]
Verdict = Literal["happened", "not-happened", "keep", "repeat", "same", "different", "release"]


def approve(
    request: Request,
    key: Key = None,
    answer: Annotated[
        str | None, Option(metavar="JSON", help="Fills in the request's form. Or `@file.json`.")
    ] = None,
    by: By = None,
    comment: Comment = "",
    yes: Yes = False,
    json: Json = False,
    home: Home = None,
) -> None:
    """Say yes to a request for approval.

    An id covers exactly the values that were asked about. With a plan and key, the values are
    shown and you are asked to confirm.
    """
    filled = _parsed("--answer", answer)
    registry, id = _find_request("Approve", request, key, yes, home)
    met = runtime.approve(registry, id, by=_who(by), comment=comment, answer=filled)
    quorum = approvals.by_ids(registry, [id])[id].quorum
    needed = 0 if met else quorum - len(decisions.about(registry, [id]))
    _confirm(registry, id, json, approvals_needed=needed)


def reject(
    request: Request,
    key: Key = None,
    by: By = None,
    comment: Comment = "",
    yes: Yes = False,
    json: Json = False,
    home: Home = None,
) -> None:
    """Say no to a request for approval. It applies to these values until `reopen`."""
    registry, id = _find_request("Reject", request, key, yes, home)
    runtime.reject(registry, id, by=_who(by), comment=comment)
    _confirm(registry, id, json)


def reopen(
    plan: PlanName,
    key: Annotated[str, Argument(help="The key that was rejected.")],
    by: By = None,
    comment: Comment = "",
    json: Json = False,
    home: Home = None,
) -> None:
    """Lift a key's rejections, so that its next pass asks again."""
    name, registry = locate(plan, home)
    lifted = runtime.reopen(registry, name, key, by=_who(by), comment=comment)
    if json:
        print_json({"plan": name, "key": key, "reopened": lifted})
    else:
        say(text(f"{name} [{key}]", "bold"), "is reopened.")
        hint("Ask again", "run", runnable(plan), "--key", key, registry=registry)


def settle(
    id: Annotated[str, Argument(help="An effect's id, which `pending` lists.")],
    verdict: Annotated[Verdict, Argument(help="What you found out, or decide.")],
    value: Annotated[
        str | None, Option(metavar="JSON", help="Its result, if it happened and a step reads it.")
    ] = None,
    all_keys: Annotated[
        bool, Option("--all-keys", help="With `different`: the two plans differ under every key.")
    ] = False,
    by: By = None,
    comment: Comment = "",
    json: Json = False,
    home: Home = None,
) -> None:
    """Decide about an effect that holds up its key.

    One that is in doubt or held `happened`, or has `not-happened` and will be sent. If its inputs
    changed after it happened, `keep` it as it is or `repeat` it with the new ones. A possible
    duplicate is the `same` deed and is not sent, or a `different` one and is.
    """
    if value is not None and verdict != "happened":
        raise CliError(f"--value goes with `happened`, not with `{verdict}`.")
    registry, result = existing_registry(home), _parsed("--value", value)
    decided = cast(settling.Verdict, verdict.replace("-", "_"))
    runtime.settle(
        registry, id, decided, by=_who(by), comment=comment, value=result, all_keys=all_keys
    )
    _confirm(registry, id, json)


def release(by: By = None, comment: Comment = "", json: Json = False, home: Home = None) -> None:
    """Let a registry that holds its effects, such as a restored backup, send them again.

    First settle as `happened` each effect that was sent without this registry's knowledge.
    """
    registry = existing_registry(home)
    waiting = runtime.release(registry, by=_who(by), comment=comment)
    if json:
        print_json({"released": waiting})
        return
    say(f"{registry.location} sends effects again, and was holding {count(waiting, 'effect')}.")
    if waiting:
        note("Dagster's sensor resumes their keys, or you do, with `run --mode resume`.")


def _who(by: str | None) -> str:
    return getpass.getuser() if by is None else by


def _parsed(option: str, given: str | None) -> Any:
    return None if given is None else values.parse_json(option, values.read(given))


def _find_request(
    verb: str, request: str, key: str | None, yes: bool, home: str | None
) -> tuple[Registry, str]:
    if key is None:
        return existing_registry(home), request
    name, registry = locate(request, home)
    waiting = [item for item in runtime.pending(registry, name, key) if item.kind == "approval"]
    if not waiting:
        raise CliError(f"{name} [{key}] is not waiting for an approval.")
    if len(waiting) > 1:
        listed = "".join(f"\n  {item.id}  {where(item)}" for item in waiting)
        raise CliError(
            f"{name} [{key}] waits for {len(waiting)} approvals. Name one by its id:{listed}"
        )
    if not yes:
        if not (sys.stdin.isatty() and sys.stdout.isatty()):
            raise CliError(
                f"There is no terminal to confirm on. Give the id, {waiting[0].id}, or --yes."
            )
        print_details(waiting[0])
        typer.confirm(f"{verb}?", abort=True)
    return registry, waiting[0].id


def _confirm(registry: Registry, id: str, json: bool, approvals_needed: int = 0) -> None:
    made = decisions.about(registry, [id])[-1]
    if json:
        print_json({**vars(made), "approvals_needed": approvals_needed})
        return
    verdict = made.verdict.replace("_", " ")
    outcome = verdict if verdict in ("approved", "rejected") else f"settled as {verdict}"
    if verdict == "release":
        outcome = "and all other held effects released"
    say(text(f"{made.plan}/{made.node} [{made.key}]", "bold"), f"{outcome} by {made.by}.")
    if approvals_needed:
        note(f"It needs {approvals_needed} more to approve.")
    else:
        resume = ("run", runnable(made.plan), "--key", made.key, "--mode", "resume")
        hint("Dagster's sensor resumes it, or", *resume, registry=registry)
