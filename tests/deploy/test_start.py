"""The product, started with what the chart would give it."""

import pytest
import tomli_w

from tests.deploy.chart import POSTGRES, launch, objects
from tests.support import wait_until
from tests.support.process import Worker, invoke


def release(platform, **values):
    """The chart, rendered for a platform with a drain, and the Secrets that it refers to."""
    platform.config["sinks"]["lake"]["url"] = str(platform.root / "lake")
    platform.configure("event-drain", sink="lake")
    config = tomli_w.dumps({k: v for k, v in platform.config.items() if k != "state"})
    config = config.replace("sqlite:///scopes", f"sqlite:///{platform.root}/scopes")
    state = POSTGRES if platform.layout.dialect == "postgresql" else {}
    return objects(state | values | {"config": config}), {"state": {"url": platform.state.url}}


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
        wait_until(lambda: [event["id"] for event in platform.lake()] == ids)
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
    pod, root = job["template"]["spec"], platform.root / "pod"

    for index in range(job.get("completions", 1)):
        args, env = launch(rendered, pod, root, secrets, JOB_COMPLETION_INDEX=str(index))
        for name, value in env.items():
            monkeypatch.setenv(name, value)
        result = invoke(*args)
        assert result.code == 0, result.stdout + result.stderr

    assert sorted(event["id"] for event in platform.lake()) == sorted(ids)
