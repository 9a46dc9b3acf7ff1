"""The manifests as Kustomize builds them, and their pods as processes."""

import re
import shlex
from functools import partial

import httpx
import pytest

from nightrounds.servers.rabbitmq import RabbitServer
from nightrounds.stack import service_names
from shared.base.problems import Refused
from shared.events.topology import STAGE_QUEUES
from shared.runs.stages import QUEUE_SERVICES
from shared.servers.daemons import LOOPBACK, free_port
from tests.exports.studies import Package, Studies
from tests.harness import REPOSITORY, eventually
from tests.operations.deployed import PROBE_PORT, Deployed, manifests, of_kind
from tests.operations.watching import answers, log_of

pytestmark = pytest.mark.slow
# From KEDA's CRDs and its RabbitMQ scaler, which no package carries.
KEDA_FIELDS = {
    "TriggerAuthentication": {"secretTargetRef"},
    "ScaledObject": {"scaleTargetRef", "minReplicaCount", "maxReplicaCount", "triggers"},
    "ScaledJob": {
        *("jobTargetRef", "pollingInterval", "maxReplicaCount", "rollout", "scalingStrategy", "triggers"),
        *("successfulJobsHistoryLimit", "failedJobsHistoryLimit"),
    },
}


def the_job():
    (job,) = of_kind("ScaledJob").values()
    return job["spec"]


def container_of(workload):
    (container,) = workload["template"]["spec"]["containers"]
    return container


def queues_of(scaler):
    return [trigger["metadata"]["queueName"] for trigger in scaler["triggers"]]


def test_the_manifests_fit_their_schemas():
    from kubernetes_validate import validate

    job = {"apiVersion": "batch/v1", "kind": "Job", "metadata": {}, "spec": the_job()["jobTargetRef"]}
    for each in (*manifests(), job):
        if each["kind"] in KEDA_FIELDS:
            assert (each["apiVersion"], each["spec"].keys()) == ("keda.sh/v1alpha1", KEDA_FIELDS[each["kind"]])
        else:
            assert validate(each, "1.33", strict=True) == "1.33"


def test_every_stages_queue_scales_the_service_that_serves_it():
    assert of_kind("Deployment").keys() == set(service_names())
    scalers = [(each["spec"]["scaleTargetRef"]["name"], each["spec"]) for each in of_kind("ScaledObject").values()]
    scalers.append(("export", the_job()))
    assert sorted((queue, service) for service, scaler in scalers for queue in queues_of(scaler)) == sorted(
        (STAGE_QUEUES[name].name, service) for name, service in QUEUE_SERVICES.items()
    )
    for trigger in (trigger for _, scaler in scalers for trigger in scaler["triggers"]):
        assert (trigger["metadata"]["protocol"], trigger["metadata"]["mode"]) == ("http", "QueueLength")
        assert trigger["authenticationRef"]["name"] in of_kind("TriggerAuthentication")
    assert not [name for name, _ in scalers if "replicas" in of_kind("Deployment")[name]["spec"]]


def test_the_export_job_has_the_pod_that_every_service_has():
    def shared_part(workload):
        pod = {**workload["template"]["spec"], **container_of(workload)}
        own = ("containers", "restartPolicy", "args", "resources", "readinessProbe")
        return {key: value for key, value in pod.items() if key not in own}

    job = the_job()["jobTargetRef"]
    assert container_of(job)["args"] == ["serve", "export", "--once"]
    assert container_of(job)["ports"] == [{"name": "probes", "containerPort": PROBE_PORT}]
    assert shared_part(job) == shared_part(of_kind("Deployment")["export"]["spec"])


def test_keda_can_count_a_queue_as_the_user_that_the_manual_makes(tmp_path):
    class Managed(RabbitServer):
        def _configure(self):
            super()._configure()
            (self.folder / "enabled_plugins").write_text("[rabbitmq_management].")

    port = free_port()
    server = Managed(tmp_path, {"management.tcp.ip": LOOPBACK, "management.tcp.port": port})
    manual = (REPOSITORY / "docs/operate/deploy.md").read_text().replace("VHOST", "/")
    queue = f"http://{LOOPBACK}:{port}/api/queues/%2F/waiting"
    try:
        server.start()
        ours = ("nightrounds", server.saved.secret("password"))
        httpx.put(queue, json={"durable": True}, auth=ours, trust_env=False).raise_for_status()
        for line in re.findall(r"^\$ rabbitmqctl (.*)", manual, re.MULTILINE):
            server.control(*shlex.split(line))
        with httpx.Client(auth=("keda", "PASSWORD"), trust_env=False) as keda:
            assert keda.get(queue).json()["name"] == "waiting"
            assert keda.delete(f"{queue}/contents").status_code == 401
    finally:
        server.stop()


@pytest.fixture
def deployed(servers, tmp_path):
    """On a managed PostgreSQL, where `roles.sql` makes nothing until it can make all of it safely."""
    deployed = Deployed(servers, tmp_path / "home")
    try:
        administrator = deployed.create_managed_postgres()
        with pytest.raises(Refused, match="Set its log_min_messages to panic"):
            deployed.make_roles(administrator)
        deployed.postgres.sql("alter role all set log_min_messages = panic")
        with pytest.raises(Refused, match="Set OWNER_PASSWORD and ANALYST_PASSWORD"):
            deployed.make_roles(administrator | {"OWNER_PASSWORD": ""})
        deployed.make_roles(administrator)
        yield deployed
    finally:
        deployed.destroy()


def test_its_pods_publish_and_export_with_a_new_job_and_an_empty_disk_for_each_task(
    deployed, primary, standing_port, tmp_path
):
    names = [f"NIGHTROUNDS_{name}" for name in ("DATABASE_URL", "AMQP_URL", "SMTP_URL", "ADMIN_TOKEN")]
    secret = {name: deployed.compose["api"]["environment"][name] for name in names}

    def launch(name, workload):
        container = container_of(workload)
        settings = of_kind("ConfigMap")[container["envFrom"][0]["configMapRef"]["name"]]["data"]
        return deployed.launch(name, container["args"], settings | secret)

    pods = {name: launch(name, each["spec"]) for name, each in of_kind("Deployment").items()}
    for name, pod in pods.items():
        for probe in ("livenessProbe", "readinessProbe"):
            path = container_of(of_kind("Deployment")[name]["spec"])[probe]["httpGet"]["path"]
            pod.wait_until(partial(answers, deployed.probes(pod) + path))

    project = Studies(deployed, tmp_path, primary, standing_port)
    project.source_files({"people.csv": "id\n1\n"}, "files")
    (tmp_path / "staging").mkdir()
    project.extract(staging=project.connect(tmp_path / "staging", "staging"))
    project.run().succeeded()
    export = project.begin()
    for queue in queues_of(the_job()):
        job = launch(queue, the_job()["jobTargetRef"])
        eventually(lambda job=job: job.process is None, 180)
        ended = [line for line in log_of(job) if line["event"] == "task ended"]
        assert [(line["task"].partition("/")[0], line["state"]) for line in ended] == [
            (queue.rpartition(".")[2], "succeeded")
        ], job.log.read_text()
    assert len(Package.of(project.finish(export)).rows("person")) == 2
