"""The product, started with what the chart and the compose file would give it."""

import subprocess

import pytest
import tomli_w
import yaml

from tests.deploy.chart import POSTGRES, ROOT, launch, objects
from tests.support import free_port, need, wait_until
from tests.support.process import Process, Worker, invoke

COMPOSE = ROOT / "deploy/compose"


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


def test_the_compose_file_mounts_what_prometheus_and_grafana_read(tmp_path):
    services = yaml.safe_load((COMPOSE / "compose.yaml").read_text())["services"]
    for name in ("prometheus", "grafana"):
        for volume in services[name]["volumes"]:
            source, target, _ = volume.split(":")
            link = tmp_path / target.lstrip("/")
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to((COMPOSE / source).resolve(strict=True))
    config = tmp_path / "etc/prometheus/prometheus.yml"

    subprocess.run([need("promtool"), "check", "config", config], check=True)
    [scrape] = yaml.safe_load(config.read_text())["scrape_configs"]
    port = services["sweeper"]["command"][-1].rpartition(":")[2]
    assert scrape["static_configs"] == [{"targets": [f"sweeper:{port}"]}]


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_the_compose_file_runs_the_demo_with_a_postgresql_state(tmp_path, postgres):
    service = yaml.safe_load((COMPOSE / "compose.yaml").read_text())["services"]["sweeper"]
    url, folder = postgres.create_database(), tmp_path / "demo"
    here = {"/tmp/demo": folder, "0.0.0.0:9464": f"127.0.0.1:{free_port()}"}
    env = {
        name: url if value.startswith("postgresql:") else value.replace("/tmp/demo", str(folder))
        for name, value in service["environment"].items()
    }

    for _ in ("start", "restart"):
        demo = Process([here.get(word, word) for word in service["command"]], tmp_path, env)
        try:
            wait_until(lambda d=demo: "Ctrl-C" in d.output or d.poll() is not None, timeout=280)
        finally:
            result = demo.stop()
        assert result.code == 0, result.stdout + result.stderr

    assert Process(["runs", "--json"], tmp_path, env).result().lines
    assert not (folder / "sweeper.db").exists()
    assert url not in (folder / "sweeper.toml").read_text()
