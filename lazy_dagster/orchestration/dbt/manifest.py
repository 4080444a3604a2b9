"""The project's manifest, parsed when it is first needed and again whenever the project changes."""

import json
import os
import re
import tempfile
from collections.abc import Iterator
from importlib.metadata import version
from pathlib import Path
from typing import Any

from blake3 import blake3
from filelock import FileLock

from lazy_dagster.orchestration.dbt.project import Project

_PARSED = (".csv", ".jinja", ".md", ".py", ".sql", ".yaml", ".yml")
_VARIABLE = re.compile(rb"""env_var\(\s*["'](?!DBT_ENV_SECRET)(\w+)""")


def load_manifest(project: Project) -> dict[str, Any]:
    """The manifest of the project as it is now. Processes that ask together parse it once."""
    cache = project.folder / "target" / "lazy_dagster"
    if not (file := cache / f"{_digest(project)}.json").exists():
        cache.mkdir(parents=True, exist_ok=True)
        with FileLock(cache / "parse.lock"):
            file = _parse(project, cache)
    return dict(json.loads(file.read_bytes()))


def _parse(project: Project, cache: Path) -> Path:
    with tempfile.TemporaryDirectory(dir=cache) as folder:
        scratch = Path(folder)
        database = project.private_database(scratch)
        lists = (project.folder / name for name in ("packages.yml", "dependencies.yml"))
        if any(map(Path.exists, lists)) and not project.packages.exists():
            project.invoke(["deps"], scratch, database)
        if not (file := cache / f"{_digest(project)}.json").exists():
            project.invoke(["parse"], scratch, database)
            (scratch / "manifest.json").replace(file)
    return file


def _digest(project: Project) -> str:
    """Covers all that a parse reads: files, the variables that they name, profile, vars and dbt."""
    profile = json.dumps([project.target, project.output, project.vars_yaml], default=str).encode()
    digest = blake3(profile + version("dbt-core").encode())
    variables = set(_VARIABLE.findall(profile.replace(b"\\", b"")))
    for file in sorted(_files(project)):
        content = file.read_bytes()
        variables.update(_VARIABLE.findall(content))
        digest.update(bytes(file.relative_to(project.folder)) + blake3(content).digest())
    digest.update(repr([(name, os.environb.get(name)) for name in sorted(variables)]).encode())
    return digest.hexdigest(16)


def _files(project: Project) -> Iterator[Path]:
    settings = project.settings
    folders = [project.packages]
    for kind in ("model", "seed", "test", "macro", "snapshot", "function", "analysis", "docs"):
        folders += settings.get(f"{kind}-paths", ["analyses" if kind == "analysis" else f"{kind}s"])
    yield from project.folder.glob("*.yml")
    for folder in folders:
        for parent, _, names in os.walk(project.folder / folder, followlinks=True):
            yield from (Path(parent, name) for name in names if name.endswith(_PARSED))
