"""The product, started with what the chart would give it."""

import pytest
import tomli_w

from tests.deploy.chart import POSTGRES, launch, objects, pods
from tests.support import read_lake, wait_until
from tests.support.process import Worker, invoke

VOLUMES = {
    "volumes": [
        {"name": "data", "persistentVolumeClaim": {"claimName": "data"}},
        {"name": "scratch", "emptyDir": {}},
        {"name": "claim", "ephemeral": {"volumeClaimTemplate": {}}},
    ],
    "volumeMounts": [
        {"name": "data", "mountPath": "/data/"},
        {"name": "scratch", "mountPath": "/data/scratch"},
        {"name": "claim", "mountPath": "/claim"},
    ],
}


def release(platform, sink="/data/lake", **values):
    """The chart, rendered for a platform with a drain, and the Secrets that it refers to."""
    platform.config["sinks"]["lake"]["url"] = sink
    platform.configure("event-drain", sink="lake")
    config = tomli_w.dumps({k: v for k, v in platform.config.items() if k != "state"})
    config = config.replace("sqlite:///scopes", f"sqlite:///{platform.root}/scopes")
    state = POSTGRES if platform.layout.dialect == "postgresql" else {}
    return objects(state | VOLUMES | values | {"config": config}), {
        "state": {"url": platform.state.url}
    }


def test_the_rendered_worker_sweeps_and_answers_its_probes(platform):
    ids = platform.add_scope().add_events(3)
    platform.configure("event-drain", every="1s")
    rendered, secrets = release(platform)
    pod, root = rendered["Deployment/sweeper"]["spec"]["template"]["spec"], platform.root / "pod"
    args, env = launch(rendered, pod, root, secrets)
    [container] = pod["containers"]
    [port] = container["ports"]
    probes = [container[f"{kind}Probe"]["httpGet"] for kind in ("startup", "liveness", "readiness")]
    assert args[-2:] == ["--listen", f"0.0.0.0:{port['containerPort']}"]
    assert {probe["port"] for probe in probes} == {port["name"]}

    worker = Worker(args[:-2], root, env)  # the test listens on loopback instead
    try:
        wait_until(worker.is_healthy)
        wait_until(lambda: all(worker.get(probe["path"]).is_success for probe in probes))
        wait_until(lambda: [event["id"] for event in read_lake(root / "data/lake")] == ids)
    finally:
        result = worker.stop()

    assert result.code == 0
    assert [path.name for path in (root / "etc/sweeper").iterdir()] == ["sweeper.toml"]
    assert (root / "var/lib/sweeper/sweeper.db").exists() == (platform.layout.dialect == "sqlite")


@pytest.mark.layouts("sqlite-files")
@pytest.mark.parametrize("shards", [1, 3])
def test_the_rendered_pass_ships_each_event_once(platform, monkeypatch, shards):
    ids = [event for scope in platform.add_scopes(6) for event in scope.add_events(1)]
    rendered, secrets = release(platform, **{"pass": {"shards": shards}})
    job = rendered["CronJob/sweeper-pass"]["spec"]["jobTemplate"]["spec"]
    root = platform.root / "pod"

    for index in range(job.get("completions", 1)):
        result = run(
            rendered, job["template"], root, secrets, monkeypatch, JOB_COMPLETION_INDEX=str(index)
        )
        assert result.code == 0, result.stdout + result.stderr

    assert sorted(event["id"] for event in read_lake(root / "data/lake")) == sorted(ids)


def run(rendered, pod, root, secrets, monkeypatch, **variables):
    args, env = launch(rendered, pod["spec"], root, secrets, **variables)
    for name, value in env.items():
        monkeypatch.setenv(name, value)
    return invoke(*args)


@pytest.mark.layouts("sqlite-files")
def test_helm_test_runs_doctor_on_the_files_in_the_values(platform, monkeypatch):
    platform.add_scope()
    platform.configure("event-drain", schemas="schemas")

    for schema, code in [("{}", 0), ('{"type": "nonsense"}', 1)]:
        files = {"a.json": '{"$ref": "parts/b.json"}', "parts/b.json": schema}
        rendered, secrets = release(platform, schemas=files)
        doctor = pods(rendered)[2]
        result = run(rendered, doctor, platform.root / "pod", secrets, monkeypatch)

        assert doctor["metadata"]["annotations"]["helm.sh/hook"] == "test"
        assert result.code == code, result.stdout + result.stderr


@pytest.mark.layouts("sqlite-files")
def test_a_sink_or_a_state_that_would_be_lost_with_the_pod_is_refused(platform, monkeypatch):
    platform.add_scope().add_events(1)
    root = platform.root / "pod"
    (root / "data").mkdir(parents=True)
    (root / "data/link").symlink_to(root / "claim")
    rendered, secrets = release(platform, sink="${LAKE}")
    one_off = pods(rendered)[1]
    lost = ["data/scratch/a", "claim", "data-2", "data/../tmp", "data/link/a"]

    for sink in ["lake", f"file://{root}/data/%73cratch", *(f"{root}/{path}" for path in lost)]:
        monkeypatch.setenv("LAKE", sink)
        result = run(rendered, one_off, root, secrets, monkeypatch)
        assert result.code == 2, sink
        assert "sinks.lake: " in result.stderr
        assert "is not on a persistent volume" in result.stderr

    monkeypatch.setenv("LAKE", f"{root}/var/lib/sweeper/lake")
    assert run(rendered, one_off, root, secrets, monkeypatch).code == 0
    assert len(read_lake(root / "var/lib/sweeper/lake")) == 1

    rendered, _ = release(platform, **POSTGRES)
    secrets = {"state": {"url": f"sqlite:///{root}/tmp/state.db"}}
    result = run(rendered, pods(rendered)[1], root, secrets, monkeypatch)
    assert (result.code, "state.db is not on a persistent volume" in result.stderr) == (2, True)
