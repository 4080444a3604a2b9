"""Write docs/api.md from the source: `python -m tests.api_reference`."""

import re
from pathlib import Path

import griffe

ROOT = Path(__file__).parent.parent
PAGE = ROOT / "docs/api.md"
# Each public module, with the page that explains it. A name is described under the first one.
MODULES = {
    "lazy_dagster": "plans.md",
    "lazy_dagster.runtime": "waiting.md",
    "lazy_dagster.registry": "registry.md",
    "lazy_dagster.checks": "checks.md",
    "lazy_dagster.orchestration": "dagster.md",
    "lazy_dagster.orchestration.dbt": "dbt.md",
    "lazy_dagster.orchestration.component": "component.md",
    "lazy_dagster.agents": "agents.md",
    "lazy_dagster.recipes": "recipes.md",
    "lazy_dagster.inbox": "inbox.md",
    "lazy_dagster.patterns": "patterns.md",
    "lazy_dagster.patterns.local": "token-level.md",
    "lazy_dagster.testing": "testing.md",
    "lazy_dagster.testing.evals": "agents.md#testing",
    "lazy_dagster.testing.fake_api": "agents.md#testing",
    "lazy_dagster.plan": "plans.md",
    "lazy_dagster.plan.fingerprint": "fingerprints.md",
    "lazy_dagster.codecs": "values.md",
    "lazy_dagster.cli": "cli.md",
}
INTRODUCTION = """\
# API reference

Every public name, with its signature and the first paragraph of its docstring; `help(name)` has the
rest. Names that are not here may change without notice. `python -m tests.api_reference` writes this
page from the source.

In signatures, a `Duration` is seconds or a `timedelta`, a `Key` is text, a `date` or `None`, a
`NodeLike` is a node or a function, and a `Handle` is an `ArtifactRef` or its hash.
"""
_Kind = griffe.ParameterKind
_STARS = {_Kind.var_positional: "*", _Kind.var_keyword: "**"}
_NO_FIELDS = re.compile("Protocol|Exception|ABC")


def load():
    return griffe.load("lazy_dagster", search_paths=[ROOT], allow_inspection=False)


def public(package, path):
    """What a module exports or, with no `__all__`, what it defines and documents."""
    module = package.modules_collection[path]
    own = (n for n, m in module.members.items() if not m.is_alias and n[0] != "_" and m.docstring)
    listed = re.findall(r"\b(\w+) as \1\b", module.source)
    names = sorted(listed, key=lambda name: (not name.isupper(), name)) or module.exports or own
    return {str(name): _target(module, str(name)) for name in names}


def _target(module, name):
    member = module[name]
    # A function that is named after its module is hidden by it here, but not at run time.
    member = member[name] if member.is_module else member
    return member.final_target if member.is_alias else member


def parameters(item):
    """What a caller passes to a function, a method or a class."""
    function = item.all_members["__init__"] if item.is_class else item
    bound = function.parent.is_class and "staticmethod" not in function.labels
    return [
        parameter for parameter in list(function.parameters)[bound:] if parameter.name[0] != "_"
    ]


def _argument(name, annotation, default):
    # A field's constraints and description are not a default.
    if text := str(default or ""):
        text = re.sub(r"^Field\((?:default=(\[\]|[^,)]*))?.*", r"\1", text)
    return name + (f": {annotation}" if annotation else "") + (f" = {text}" if text else "")


def _arguments(item):
    starred = False
    for parameter in parameters(item):
        stars = _STARS.get(parameter.kind, "")
        if parameter.kind is _Kind.keyword_only and not starred:
            yield "*"
        starred = starred or bool(stars) or parameter.kind is _Kind.keyword_only
        yield _argument(
            stars + parameter.name, parameter.annotation, not stars and parameter.default
        )


def _fields(cls):
    """The arguments of a class whose `__init__` a library makes: a model or a named tuple."""
    if any(_NO_FIELDS.search(str(base)) for owner in (cls, *cls.mro()) for base in owner.bases):
        return
    for name, field in cls.all_members.items():
        declared = field.is_attribute and field.annotation and "instance-attribute" in field.labels
        if declared and name[0] != "_":
            yield _argument(name, field.annotation, field.value)


def _signature(name, item):
    if item.is_function:
        keyword = "async " * ("async" in item.labels)
        returns = f" -> {item.returns}" if item.returns else ""
        return f"{keyword}{name}({', '.join(_arguments(item))}){returns}"
    if not item.is_class:
        return _argument(name, item.annotation, not item.annotation and item.value)
    arguments = ", ".join(_arguments(item) if "__init__" in item.all_members else _fields(item))
    return f"class {name}({arguments})" if arguments else f"class {name}"


def _contract(item):
    text = " ".join(item.docstring.value.split("\n\n")[0].split()) if item.docstring else ""
    return re.sub(r"(`[^`]*`)|([<*])", lambda found: found[1] or f"\\{found[2]}", text)


def _members(cls, described):
    """Documented members, but not those that come from a base with an entry of its own."""
    bases = [base for base in cls.mro() if base.path in described]
    for name, member in cls.all_members.items():
        inherited = member.inherited and any(name in base.all_members for base in bases)
        if member.docstring and not inherited and (name[0] != "_" or name == "__call__"):
            yield name, member


def _entry(name, item, described):
    bases = [base.name for base in item.mro() if base.path in described] if item.is_class else []
    kind = f" A kind of `{bases[0]}`." if bases else ""
    yield f"- `{_signature(name, item)}`<br>{_contract(item)}{kind}".removesuffix("<br>")
    for member_name, member in _members(item, described) if item.is_class else ():
        yield f"  - `{_signature(f'.{member_name}', member)}`<br>{_contract(member)}"


def _results(package, described):
    """The classes that a plan and a registry return, and that no module exports."""
    found = {}
    methods = (m for name in ("Plan", "Registry") for _, m in _members(package[name], ()))
    for returns in (method.returns for method in methods if method.is_function):
        for part in returns.iterate() if isinstance(returns, griffe.Expr) else ():
            path = getattr(part, "canonical_path", "")
            if path.startswith("lazy_dagster."):
                item = _target(package, path.removeprefix("lazy_dagster."))
                if item.is_class and item.path not in described:
                    found[item.name] = item
    return dict(sorted(found.items()))


def render(package):
    modules = {path: public(package, path) for path in MODULES}
    described = {item.path for items in modules.values() for item in items.values()}
    links = (f"[`{path}`](#{path.replace('.', '')})" for path in MODULES)
    lines, seen = [INTRODUCTION, " ·\n".join(links)], set()
    for path, items in modules.items():
        lines += ["", f"## `{path}`", "", f"See [the guide]({MODULES[path]})."]
        if again := [f"`{name}`" for name, item in items.items() if item.path in seen]:
            lines.append(f"It also has {', '.join(again)}, described above.")
        lines.append("")
        for name, item in items.items():
            lines += _entry(name, item, described) if item.path not in seen else ()
            seen.add(item.path)
    lines += ["", "## Other results", "", "Methods of `Plan` and `Registry` return these.", ""]
    for name, item in _results(package, described).items():
        lines += _entry(name, item, described)
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    PAGE.write_text(render(load()), encoding="utf-8")
