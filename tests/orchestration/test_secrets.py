"""The values of `EnvVar`s reach neither Dagster's log nor the registry's error texts."""

import uuid

import dagster as dg
import pandas as pd
import pytest

from lazy_dagster import Context, Plan, PlanPaused
from lazy_dagster.orchestration import (
    RegistryIOManager,
    RegistryResource,
    build_resources,
    deployments,
)
from lazy_dagster.registry import RegistryError
from lazy_dagster.registry.secrets import mask_secrets
from tests.orchestration.support import D1, D2


class Login(dg.ConfigurableResource):
    code: str = "none"


class Portal(dg.ConfigurableResource):
    login: Login

    @property
    def code(self):
        return self.login.code


@dg.resource({"code": dg.StringSource})
def legacy(context):
    return Login(**context.resource_config)


IN_RUN = {"resources": {"portal": {"config": {"code": {"env": "PORTAL"}}}}}
WAYS = {
    "field": lambda: (Login(code=dg.EnvVar("PORTAL")), {}),
    "nested": lambda: (Portal(login=Login(code=dg.EnvVar("PORTAL"))), {}),
    "configured": lambda: (legacy.configured({"code": {"env": "PORTAL"}}), {}),
    "run config": lambda: (Login(), IN_RUN),
}


@pytest.fixture
def secret(monkeypatch):
    """A new one for each test, since a process never forgets a secret."""
    monkeypatch.setenv("PORTAL", value := f"x_{uuid.uuid4().hex}")
    return value[2:]


def logged(site, plan, resource, config):
    site.load(plan, beside=dg.Definitions(resources={"portal": resource}))
    tags = {"dagster/asset_partition_range_start": D1, "dagster/asset_partition_range_end": D2}
    ran = site.execute(site.defs.resolve_job_def("p"), config, tags)
    return ran, "\n".join(entry.to_json() for entry in site.instance.all_logs(ran.id))


@pytest.mark.parametrize("way", WAYS)
def test_an_env_var_is_masked_in_logs_metadata_and_chained_errors(one_site, secret, way):
    def echo(portal: Login) -> pd.DataFrame:
        return pd.DataFrame({"sent": [portal.code]})

    def fetch(echo: pd.DataFrame, portal: Login, ctx: Context) -> int:
        if ctx.key == D1:
            raise PlanPaused(f"{portal.code} is locked")
        try:
            raise ConnectionError(f"refused {portal.code}")
        except ConnectionError as error:
            ctx.log.exception("signing in with %s", portal.code)
            raise RuntimeError("no data") from error

    ran, log = logged(one_site, Plan("p", echo, fetch), *WAYS[way]())

    assert secret not in log
    assert "p/fetch" in ran.error and "ConnectionError: refused ***" in ran.error
    assert "signing in with ***" in log
    assert ran.observed["p/fetch", D1].metadata["reason"].value == "*** is locked"


def test_an_interrupt_stays_one_when_its_chain_is_masked(one_site, secret):
    def fetch(portal: Login) -> int:
        raise dg.DagsterExecutionInterruptedError from ConnectionError(portal.code)

    _, log = logged(one_site, Plan("p", fetch), *WAYS["field"]())

    assert secret not in log and "Execution was interrupted" in log


def test_the_io_manager_masks_env_vars_in_previews(tmp_path, secret):
    @dg.asset
    def echo(portal: Login) -> str:
        return f"sent {portal.code}"

    manager = RegistryIOManager(location=str(tmp_path))
    ran = dg.materialize([echo], resources={"io_manager": manager, "portal": WAYS["field"]()[0]})

    assert "sent ***" in ran.asset_materializations_for_node("echo")[0].metadata["preview"].value


@pytest.mark.parametrize("location", ["host=db password=hunter22", "postgresql://u:hunter22@db/x"])
@pytest.mark.parametrize("build", [RegistryResource, RegistryIOManager, None])
def test_a_password_in_a_location_never_becomes_config(build, location):
    with pytest.raises(RegistryError, match="password") as refused:
        build(location=location) if build else build_resources(location)

    assert "hunter22" not in str(refused.value)


def test_a_location_may_come_from_an_env_var(tmp_path, monkeypatch):
    monkeypatch.setenv("HOST", str(tmp_path))
    with dg.build_resources({"registry": RegistryResource(location=dg.EnvVar("HOST"))}) as built:
        assert built.registry.location == str(tmp_path)


def test_the_command_masks_the_env_vars_of_the_definitions(one_site, secret):
    def fetch(portal: Login) -> int:
        return 1

    resources = {"portal": Login(code=dg.EnvVar("PORTAL"))}
    (deployment,) = deployments(one_site.load(Plan("p", fetch), resources=resources).defs)
    with deployment.options():
        assert mask_secrets(f"refused x_{secret}") == "refused ***"
