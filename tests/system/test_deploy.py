"""Validates each file of deploy/ with its own tool, and runs what needs no container engine."""

import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import kubernetes_validate
import pytest
import yaml

from melwire_server.settings import Settings
from support import delay_backend
from support.requirements import require_program
from support.servers import Server, create_certificate, find_free_port, run_melwire
from support.speech import ROOT, SAMPLE_TEXT, read_samples, split_words

DEPLOY = ROOT / "deploy"
UNITS = sorted((DEPLOY / "systemd").iterdir())
MIN_KUBERNETES_VERSION = "1.30"


def run_tool(name, *arguments, **env):
    command = [require_program(name), *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, env={**os.environ, **env}, cwd=ROOT)


def get_checked_stdout(result):
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def assert_haproxy_verdict(variables, is_accepted):
    """This only checks the configuration, and opens no port."""
    result = run_tool("haproxy", "-c", "-f", DEPLOY / "haproxy.cfg", NAMESERVER="127.0.0.1:53", **variables)
    assert (result.returncode == 0, "needs TLS" in result.stderr) == (is_accepted, not is_accepted), result.stderr


def load_manifests():
    names = yaml.safe_load((DEPLOY / "kustomization.yaml").read_text())["resources"]
    return [resource for name in names for resource in yaml.safe_load_all((DEPLOY / name).read_text())]


def load_adapter_rules():
    return yaml.safe_load((DEPLOY / "kubernetes" / "adapter-values.yaml").read_text())["rules"]["custom"]


def test_compose_needs_a_key_and_publishes_on_loopback():
    command = ["docker-compose", "--env-file", os.devnull, "--profile", "*", "config", "--format", "json"]
    keyless = run_tool(*command, MELWIRE_API_KEY="")
    assert keyless.returncode and "choose a key" in keyless.stderr
    services = json.loads(get_checked_stdout(run_tool(*command, MELWIRE_API_KEY="k", MELWIRE_PUBLISH="")))["services"]
    assert {port["host_ip"] for service in services.values() for port in service.get("ports", ())} == {"127.0.0.1"}
    assert "ports" not in services["worker"]  # or it could not be scaled
    mounts = [mount for service in services.values() for mount in service["volumes"] if mount["type"] == "bind"]
    assert all(Path(mount["source"]).exists() for mount in mounts)


@pytest.mark.parametrize(
    ("variables", "is_accepted"),
    [
        ({}, True),
        ({"MELWIRE_PUBLISH": "0.0.0.0"}, False),
        ({"MELWIRE_PUBLISH": "0.0.0.0", "BALANCER_ALLOW_PLAINTEXT": "1"}, True),
    ],
)
def test_compose_publishes_no_plaintext_port_by_default(variables, is_accepted):
    command = ["docker-compose", "--env-file", os.devnull, "config", "--format", "json"]
    services = json.loads(get_checked_stdout(run_tool(*command, MELWIRE_API_KEY="k", **variables)))["services"]
    assert services["worker"]["environment"]["MELWIRE_ALLOW_PLAINTEXT"] == "1"
    assert_haproxy_verdict(services["balancer"]["environment"], is_accepted)


def test_haproxy_needs_tls_beyond_loopback(tmp_path):
    assert_haproxy_verdict({"BALANCER_HOST": "0.0.0.0"}, False)
    cert, flags = create_certificate(tmp_path)
    flags[-1].rename(f"{cert}.key")  # the layout of the Kubernetes secret
    assert_haproxy_verdict({"BALANCER_HOST": "0.0.0.0", "BALANCER_PEM": str(cert)}, True)


def test_the_server_unit_uses_tls_and_spools_to_disk():
    lines = (DEPLOY / "systemd" / "melwire-server.service").read_text().splitlines()
    assert {"Environment=MELWIRE_TLS_CERT=%d/cert MELWIRE_TLS_KEY=%d/key", "Environment=TMPDIR=%C/melwire"} <= {*lines}


def test_the_manifests_match_the_schema_and_each_other():
    resources = load_manifests()
    for resource in resources:
        kubernetes_validate.validate(resource, MIN_KUBERNETES_VERSION, strict=True)
    specs = {(resource["kind"], resource["metadata"]["name"]): resource["spec"] for resource in resources}
    for kind, name, service in (
        ("StatefulSet", "melwire-worker", "melwire-worker"),
        ("Deployment", "melwire-balancer", "melwire"),
    ):
        labels = specs[kind, name]["template"]["metadata"]["labels"]
        assert labels == specs["Service", service]["selector"]
        assert labels == specs["PodDisruptionBudget", name]["selector"]["matchLabels"]
    requested_metrics = {
        metric["pods"]["metric"]["name"] for metric in specs["HorizontalPodAutoscaler", "melwire-worker"]["metrics"]
    }
    assert requested_metrics == {rule["name"]["as"] for rule in load_adapter_rules()}


def test_every_variable_is_an_option_of_the_server():
    files = [ROOT / "docker-compose.yml", ROOT / "docs" / "deploy.md", *DEPLOY.glob("**/*")]
    texts = (path.read_text() for path in files if path.is_file() and path.suffix != ".pyc")
    names = {name.lower() for text in texts for name in re.findall(r"MELWIRE_([A-Z_]+)", text)}
    assert names - Settings.model_fields.keys() <= {"publish", "pem", "ca_file"}  # Compose's, and the client's


def test_prometheus_accepts_its_configuration_and_the_alerts_fire():
    get_checked_stdout(run_tool("promtool", "check", "config", DEPLOY / "prometheus" / "prometheus.yml"))
    get_checked_stdout(run_tool("promtool", "test", "rules", DEPLOY / "prometheus" / "alerts_test.yml"))


def test_every_query_parses_and_names_real_metrics(server, tmp_path):
    panels = json.loads((DEPLOY / "grafana" / "dashboard.json").read_text())["panels"]
    alerts = yaml.safe_load((DEPLOY / "prometheus" / "alerts.yml").read_text())["groups"][0]["rules"]
    queries = [query["expr"] for query in alerts + [target for panel in panels for target in panel["targets"]]]
    for rule in load_adapter_rules():
        queries.append(rule["metricsQuery"].replace("<<.GroupBy>>", "pod").replace("<<.LabelMatchers>>", 'pod="a"'))
    rules = [{"record": f"query{index}", "expr": query} for index, query in enumerate(queries)]
    (tmp_path / "rules.yml").write_text(yaml.safe_dump({"groups": [{"name": "all", "rules": rules}]}))
    get_checked_stdout(run_tool("promtool", "check", "rules", tmp_path / "rules.yml"))
    served = set(re.findall(r"^# TYPE (\w+)", server.fetch_path("/metrics")[1], re.MULTILINE))
    assert {name.removesuffix("_bucket") for name in re.findall(r"melwire_\w+", " ".join(queries))} <= served


@pytest.mark.parametrize("unit", UNITS, ids=lambda unit: unit.name)
def test_systemd_accepts_the_unit(unit, tmp_path):
    installed = tmp_path / unit.name
    installed.write_text(unit.read_text().replace("/opt/melwire/bin", str(Path(sys.executable).parent)))
    result = run_tool("systemd-analyze", "verify", installed)
    assert result.returncode == 0 and unit.name not in result.stderr, result.stderr


def test_the_command_of_the_listening_unit_transcribes(server, tmp_path):
    unit = (DEPLOY / "systemd" / "melwire-listen.service").read_text().replace("\\\n", " ")
    settings = (shlex.split(line) for line in re.findall(r"^Environment=(.*)", unit, re.MULTILINE))
    variables = dict(setting.split("=", 1) for line in settings for setting in line)
    variables |= {
        "SERVER": server.get_url("ws"),
        "MICROPHONE": "-",
        "STATE_DIRECTORY": str(tmp_path),
        "DEVICE_ID": "hall",
    }
    command = re.sub(r"\$\{?(\w+)\}?", lambda name: variables[name[1]], re.search(r"ExecStart=(.*)", unit)[1])
    output = get_checked_stdout(
        run_melwire(*command.split()[1:], stdin=None, input=read_samples().tobytes(), text=False)
    )
    assert split_words(" ".join(json.loads(line)["text"] for line in output.splitlines())) == split_words(SAMPLE_TEXT)


def test_the_health_check_of_the_image(server, tmp_path):
    def run_health_check(port, cert=""):
        return run_tool(sys.executable, DEPLOY / "healthcheck.py", MELWIRE_PORT=str(port), MELWIRE_TLS_CERT=str(cert))

    get_checked_stdout(run_health_check(server.port))
    unreachable = run_health_check(find_free_port())
    assert unreachable.returncode == 1 and unreachable.stderr.startswith("no answer on port")
    cert, flags = create_certificate(tmp_path)
    with Server(
        tmp_path, *flags, "--drain-notice-seconds", 60, env=delay_backend.build_environment(tmp_path, 0)
    ) as tls_server:
        get_checked_stdout(run_health_check(tls_server.port, cert))
        tls_server.process.terminate()
        stopping = run_health_check(tls_server.port, cert)
    assert (stopping.returncode, stopping.stderr) == (1, "stopping\n")
