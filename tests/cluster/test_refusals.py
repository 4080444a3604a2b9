"""Setups that cannot be safe, and credentials that must show nowhere."""

import pickle
import select
import socket
import traceback

import dagster as dg
import pytest

from lazy_dagster import Plan, Registry, build_definitions
from lazy_dagster.registry import RegistryError
from tests.cluster.servers import ACCESS_KEY, BUCKET, HOST, PASSWORD, SECRET_KEY
from tests.registry.support import table

cluster = pytest.mark.cluster
SECRET = "hunter2"


def refusal(attempt):
    """All that a log would show of the error."""
    with pytest.raises(RegistryError) as raised:
        attempt()
    return "".join(traceback.format_exception(raised.value))


@pytest.mark.parametrize(
    ("url", "reason"),
    [
        (f"postgresql://u:{SECRET}@HERE/db", "set PGPASSWORD"),
        (f"postgresql://u:a/{SECRET}?b@HERE/db", "set PGPASSWORD"),
        (f"postgresql://HERE/db?pass%77ord={SECRET}", "set PGPASSWORD"),
        (f"postgresql://HERE/db password={SECRET}", "set PGPASSWORD"),
        (f"postgresql://HERE/db?user=u;Pwd={SECRET}", "set PGPASSWORD"),
        (f"postgresql://HERE/db?blobs=s3://key:{SECRET}@bucket", "the AWS_ variables"),
        (f"postgresql://HERE/db?blobs=s3://bucket?token={SECRET}", "s3://bucket/prefix"),
        ("postgresql://HERE/db?blobs=/var/files", "missing on the others"),
        ("postgresql://HERE/db?blobs=file:///var/files", "missing on the others"),
        ("postgresql://HERE/db?schema=a;b", "lower-case letters"),
        ("postgresql://HERE/db?patience=long", "how many seconds"),
        ("postgresql://HERE/db?blob=s3://bucket", 'parameter: "blob"'),
        (f"s3://key:{SECRET}@bucket/prefix", "cannot be kept at a s3:// URL"),
        ("postgresql:/HERE/db", "not a Path"),
    ],
)
def test_a_bad_url_is_refused_before_any_connection_and_not_quoted(url, reason):
    with socket.create_server((HOST, 0)) as ours:
        url = url.replace("HERE", f"{HOST}:{ours.getsockname()[1]}")
        shown = refusal(lambda: Registry(url))
        assert select.select([ours], [], [], 0)[0] == []
    assert reason in shown
    assert SECRET not in shown


@cluster
def test_the_catalog_says_where_the_files_are(shared):
    shared.publish("n", table(1))
    bare = shared.location.partition("&blobs=")[0]
    assert (Registry(bare).load("n"), Registry(bare).identity) == (table(1), shared.identity)
    assert "keeps its files at" in refusal(lambda: Registry(f"{bare}&blobs=s3://{BUCKET}/other"))


@cluster
def test_a_new_catalog_needs_a_prefix_of_its_own_and_a_mistake_binds_nothing(storage, shared):
    bare, _, blobs = storage.new_location().partition("&blobs=")
    taken = shared.location.partition("&blobs=")[2]
    assert "say where its files go" in refusal(lambda: Registry(bare))
    assert "files of another registry" in refusal(lambda: Registry(f"{bare}&blobs={taken}"))
    assert Registry(f"{bare}&blobs={blobs}").publish("n", table(1)).revision == 1


@cluster
def test_a_schema_with_other_tables_is_left_alone(storage):
    storage.postgres.execute("CREATE SCHEMA shop; CREATE TABLE shop.settings (name TEXT)")
    url = f"{storage.postgres.url}?schema=shop&blobs=s3://{BUCKET}/shop"
    assert "holds other tables" in refusal(lambda: Registry(url))


@cluster
@pytest.mark.parametrize("wrong", ["PGPASSWORD", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"])
def test_wrong_credentials_are_refused_without_being_shown(shared, monkeypatch, wrong):
    monkeypatch.setenv(wrong, SECRET)
    shown = refusal(lambda: Registry(shared.location).put(table(1)))
    assert "refused" in shown
    assert not [s for s in (SECRET, PASSWORD, ACCESS_KEY, SECRET_KEY) if s in shown]


@cluster
def test_a_registry_carries_no_credential(shared):
    shared.publish("n", table(1))
    shown = repr([shared, vars(shared), vars(shared.blobs), pickle.dumps(shared)])
    assert not [secret for secret in (PASSWORD, ACCESS_KEY, SECRET_KEY) if secret in shown]


def one() -> int:
    return 1


def two(one: int) -> int:
    return 2


def definitions():
    return build_definitions(Plan("p", one, two), ops="step")


def failure(result):
    (event,) = result.get_step_failure_events()
    return event.step_failure_data.error.to_string()


@dg.executor(name="celery")
def celery_by_name(context):
    return dg.in_process_executor.executor_creation_fn(
        context._replace(executor_config={"retries": {"enabled": {}}})
    )


def job_on_celery():
    merged = dg.Definitions.merge(definitions(), dg.Definitions(executor=celery_by_name))
    return merged.resolve_job_def("p")


def test_a_folder_is_refused_under_an_executor_for_other_hosts():
    job = dg.reconstructable(job_on_celery)
    with dg.instance_for_test() as instance, dg.execute_job(job, instance) as result:
        assert "the executor celery runs steps on others" in failure(result)
    assert Registry().names() == []


def test_a_folder_is_refused_under_a_launcher_for_other_hosts(tmp_path):
    launcher = {"module": __name__, "class": "K8sRunLauncher"}
    with dg.instance_for_test({"run_launcher": launcher}) as instance:
        job = definitions().resolve_job_def("p")
        result = job.execute_in_process(instance=instance, raise_on_error=False)
    assert "the run launcher K8sRunLauncher" in failure(result)


class K8sRunLauncher(dg.DefaultRunLauncher):
    pass


def test_a_worker_with_another_registry_than_its_run_is_refused(tmp_path):
    job, instance = definitions().resolve_job_def("p"), dg.DagsterInstance.ephemeral()
    first = job.execute_in_process(instance=instance)
    tags = instance.get_run_by_id(first.run_id).tags
    elsewhere = build_definitions(Plan("p", one, two), registry=tmp_path / "other")
    result = elsewhere.resolve_job_def("p").execute_in_process(
        instance=instance, tags=tags, raise_on_error=False
    )
    assert "but this worker has another" in failure(result)
    assert Registry(tmp_path / "other").names() == []
