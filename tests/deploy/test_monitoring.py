"""The alert rules, the dashboard and the docs, against what a running server exports."""

import json
import re
import subprocess
import urllib.parse
import urllib.request
from contextlib import suppress

import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

import covey
from testkit.samples import make_three_blobs
from testkit.servers import ServerProcess, wait_until
from tests.certificates import issue_certificates
from tests.deploy.programs import ROOT, find_free_port, is_responding, require_programs

MONITORING_DIRECTORY = ROOT / "deploy/monitoring"
PAGE = (ROOT / "docs/deployment.md").read_text()
RULES = yaml.safe_load((MONITORING_DIRECTORY / "alerts.yml").read_text())["groups"][0]["rules"]
PANELS = json.loads((MONITORING_DIRECTORY / "dashboard.json").read_text())["panels"]
QUERIES = [(target["expr"], target["legendFormat"]) for panel in PANELS for target in panel["targets"]]
SELECTOR = re.compile(r"\b((?:covey|process)_\w+|up)\b(?:\{(.*?)\})?")
CALLS = "covey_server_latency_seconds"
TOKEN = "only-for-this-test-run"

# Series that make each alert fire, a sample a minute.
FIRING_SERIES = {
    "CoveyDown": {"covey_ready": "0x40"},
    "CoveyReplicaDown": {'up{job="covey"}': "0x40"},
    "CoveyRestarting": {'process_start_time_seconds{job="covey"}': "0+1x40"},
    "CoveyCallsFailing": {f'{CALLS}_count{{status="UNAVAILABLE"}}': "0+1x40"},
    "CoveyFault": {f'{CALLS}_count{{status="DATA_LOSS"}}': "_x35 1x5"},
    "CoveyRefusingWork": {f'{CALLS}_count{{status="RESOURCE_EXHAUSTED"}}': "0+1x40"},
    "CoveyPredictSlow": {
        f'{CALLS}_bucket{{method="Predict",status="OK",le="{bound}"}}': "0+1x40" for bound in ("1.0", "+Inf")
    },
    "CoveyQueueFilling": {"covey_work_queued": "30x40", "covey_work_queue_limit": "32x40"},
    "CoveyJobsWaiting": {"covey_jobs_unfinished": "3x40", "covey_jobs_running": "2x40"},
    "CoveyJobsFailing": {'covey_jobs_ended_total{outcome="failed"}': "0+1x40"},
    "CoveyStoreFailing": {'covey_store_seconds_count{outcome="error"}': "0+1x40"},
    "CoveyServingStaleModels": {"covey_model_staleness_seconds": "0+60x40"},
    "CoveyCertificateExpiring": {'covey_certificate_expiry_seconds{certificate="server"}': "86400x40"},
    "CoveyCredentialsInvalid": {'covey_credentials_reload_failing{source="tls"}': "1x40"},
    "CoveyDriftDetected": {'covey_drift_checks_total{outcome="drifted"}': "0x30 1x10"},
    "CoveyQuotaNearlyFull": {
        "covey_store_fullest_namespace_bytes": "95x40",
        "covey_store_quota_bytes": "100x40",
    },
}
# Series that are near the thresholds, or that recover in time, and so make no alert fire.
HEALTHY_SERIES = {
    "covey_ready": "1x40",
    'up{job="covey"}': "1x35 0x5",
    'process_start_time_seconds{job="covey"}': "0x30 1x10",
    f'{CALLS}_count{{status="OK"}}': "0+100x40",
    f'{CALLS}_count{{status="UNAVAILABLE"}}': "0+4x40",
    f'{CALLS}_count{{status="RESOURCE_EXHAUSTED"}}': "0+4x40",
    "covey_work_queued": "24x40",
    "covey_work_queue_limit": "32x40",
    "covey_model_staleness_seconds": "0x38 70 130",
    'covey_certificate_expiry_seconds{certificate="server"}': f"{8 * 86400}-60x40",
    'covey_credentials_reload_failing{source="tls"}': "0x37 1x2",
    'covey_drift_checks_total{outcome="clean"}': "0+1x40",
    'covey_drift_checks_total{outcome="drifted"}': "3x40",
}


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    return tmp_path_factory.mktemp("monitoring")


@pytest.fixture(scope="module")
def server(directory):
    """A server with TLS and tokens, without which some metrics have no samples."""
    certificate, key = issue_certificates(directory).server
    (directory / "access.toml").write_text(f'[[credential]]\nnamespace = "team"\ntoken = "{TOKEN}"')
    flags = ("--tls-certificate", certificate, "--tls-key", key, "--credentials", directory / "access.toml")
    with ServerProcess(directory, *flags) as process:
        yield process


def generate_samples(server, directory):
    """Calls that give every metric a sample."""
    values, _ = make_three_blobs()
    with server.create_client(tls=covey.Tls(ca=directory / "ca.pem"), token=TOKEN) as client:
        model = client.fit(values, covey.KMeans(3))
        model.predict(values[:1])
        client.delete_model(model)
        with suppress(covey.NotFound):
            model.predict(values[:1])


@pytest.fixture(scope="module")
def families(server, directory):
    generate_samples(server, directory)
    with urllib.request.urlopen(f"{server.http}/metrics") as response:
        return list(text_string_to_metric_families(response.read().decode()))


def test_every_name_and_label_in_use_is_exported(families):
    added = {"job": {"covey"}, "instance": {"$instance"}}  # by Prometheus, as `up` is
    exported = {"up": added}
    for sample in (sample for family in families for sample in family.samples):
        labels = exported.setdefault(sample.name, dict(added))
        for label, value in sample.labels.items():
            labels.setdefault(label, set()).add(value)
    # Values that a healthy server does not show.
    exported[f"{CALLS}_count"]["status"] |= {
        kind.code for kind in (covey.CoveyError, *covey.CoveyError.__subclasses__())
    }
    exported["covey_store_seconds_count"]["outcome"].add("error")

    for query, text in [*QUERIES, *((rule["expr"], rule["annotations"]["summary"]) for rule in RULES)]:
        selectors = SELECTOR.findall(query)
        assert selectors, query
        shown = re.findall(r"\{\{(?: \$labels\.)?(\w+) ?\}\}", text)
        grouped = re.findall(r"\w+", " ".join(re.findall(r"by \((.*?)\)", query)))
        for name, matchers in selectors:
            assert name in exported, query
            assert {*shown, *grouped} <= set(exported[name]), query
            for label, values in re.findall(r'(\w+)[=!~]+"(.*?)"', matchers):
                assert set(values.split("|")) <= exported[name].get(label, set()), query


def test_the_docs_list_every_metric_and_alert(families):
    listed = {
        name: (kind, set(re.findall(r"\w+", labels)))
        for names, kind, labels in re.findall(r"^\| (`covey_.*?) \| (\w+) \|(.*?)\|", PAGE, re.MULTILINE)
        for name in re.findall(r"\w+", names)
    }
    assert listed == {
        family.name + "_total" * (family.type == "counter"): (
            family.type,
            set(family.samples[0].labels) - {"le"},
        )
        for family in families
        if family.name.startswith("covey_") and not family.name.endswith("_created")
    }
    alerts = dict(re.findall(r"^\| `(Covey\w+)` \| (\w+) \|", PAGE, re.MULTILINE))
    assert alerts == {rule["alert"]: rule["labels"]["severity"] for rule in RULES}


def create_rule_test(series, selector, expected_samples):
    """Return a promtool test of the count of firing alerts that match `selector`, after 40 minutes."""
    query = f'count(ALERTS{{alertstate="firing", {selector}}})'
    return {
        "interval": "1m",
        "input_series": [{"series": name, "values": values} for name, values in series.items()],
        "promql_expr_test": [{"expr": query, "eval_time": "40m", "exp_samples": expected_samples}],
    }


@require_programs("promtool")
def test_each_alert_fires_on_its_input_series_and_none_on_healthy_series(tmp_path):
    subprocess.run(["promtool", "check", "config", MONITORING_DIRECTORY / "prometheus.yml"], check=True)
    tests = [
        create_rule_test(FIRING_SERIES[name], f'alertname="{name}"', [{"labels": "{}", "value": 1}])
        for name in (rule["alert"] for rule in RULES)
    ]
    tests.append(create_rule_test(HEALTHY_SERIES, 'alertname=~".+"', []))
    (tmp_path / "test.yml").write_text(
        json.dumps({"rule_files": [str(MONITORING_DIRECTORY / "alerts.yml")], "tests": tests})
    )
    subprocess.run(["promtool", "test", "rules", tmp_path / "test.yml"], check=True)


def test_adapter_rule_maps_an_exported_counter_to_the_autoscaler_metric(families):
    component = ROOT / "deploy/custom-metrics"
    (rule,) = yaml.safe_load((component / "adapter-values.yaml").read_text())["rules"]["custom"]
    metric, _ = yaml.safe_load((component / "scaling.yaml").read_text())["spec"]["metrics"]
    series_name = rule["seriesQuery"].partition("{")[0]
    assert series_name in {sample.name for family in families for sample in family.samples}
    assert re.match(rule["name"]["matches"], series_name)[1] == metric["pods"]["metric"]["name"]


@pytest.fixture
def prometheus(server, tmp_path):
    """Asks the API of a Prometheus that scrapes the server, and no other target."""
    job = yaml.safe_load((MONITORING_DIRECTORY / "prometheus.yml").read_text())["scrape_configs"][0][
        "job_name"
    ]
    config = {
        "global": {"scrape_interval": "500ms", "evaluation_interval": "500ms"},
        "rule_files": [str(MONITORING_DIRECTORY / "alerts.yml")],
        "scrape_configs": [{"job_name": job, "static_configs": [{"targets": [server.http.split("//")[1]]}]}],
    }
    (tmp_path / "prometheus.yml").write_text(json.dumps(config))
    address = f"127.0.0.1:{find_free_port()}"
    flags = ["--config.file=prometheus.yml", "--storage.tsdb.path=data", f"--web.listen-address={address}"]

    def call_api(path, **fields):
        with urllib.request.urlopen(
            f"http://{address}/api/v1/{path}?{urllib.parse.urlencode(fields)}"
        ) as reply:
            return json.load(reply)["data"]

    with subprocess.Popen(["prometheus", *flags], cwd=tmp_path) as process:
        try:
            wait_until(lambda: is_responding(f"http://{address}/-/ready"))
            yield call_api
        finally:
            process.kill()


@require_programs("prometheus")
def test_prometheus_scrapes_the_server_and_evaluates_the_rules_and_the_dashboard(
    server, directory, families, prometheus
):
    def query_values(query):
        query = query.replace("$instance", ".+").replace("$__rate_interval", "1m")
        return [result["value"][1] for result in prometheus("query", query=query)["result"]]

    wait_until(lambda: query_values('up{job="covey"} == 1'))
    generate_samples(server, directory)
    with suppress(AssertionError):
        wait_until(lambda: all(set(query_values(query)) - {"NaN"} for query, _ in QUERIES), seconds=10)
    assert [query for query, _ in QUERIES if not set(query_values(query)) - {"NaN"}] == []
    assert (
        query_values(RULES[0]["expr"]) == query_values(RULES[1]["expr"]) == []
    )  # a ready server is not down
    (group,) = prometheus("rules")["groups"]
    assert {rule["name"]: rule["health"] for rule in group["rules"]} == dict.fromkeys(FIRING_SERIES, "ok")
