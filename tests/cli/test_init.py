import shlex
import tomllib

import yaml


def test_the_starter_does_what_it_says_to_try(cli, project, monkeypatch):
    written = cli("init", "My Shop")
    change_folder, *commands = map(shlex.split, written.out.partition("Try it:\n")[2].splitlines())
    monkeypatch.chdir(change_folder[1])
    assert [cli(command[1:]).code for command in commands] == [0, 0, 0]
    assert cli("check --from 2025-01-01 --to 2025-01-31").code == 0

    folder = project / "My Shop"
    assert tomllib.loads((folder / "pyproject.toml").read_text())["project"]["name"] == "my-shop"
    settings = yaml.safe_load((folder / "dagster.yaml").read_text())
    assert "event_log_storage" in settings and settings["nux"] == {"enabled": False}
    assert (folder / ".gitignore").is_file()


def test_nothing_is_overwritten_or_half_written(cli, project):
    (project / "workspace.yaml").write_text("mine")
    ran = cli("init .")
    assert ran.code == 1 and "workspace.yaml" in ran.err
    assert sorted(file.name for file in project.iterdir()) == ["plans.py", "workspace.yaml"]
    assert (project / "workspace.yaml").read_text() == "mine"
