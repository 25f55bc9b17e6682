"""The cardinality of the metrics of namespaces."""

from prometheus_client import CollectorRegistry

from covey_service.rpc.namespace_metrics import MAX_NAMESPACE_LABELS, NamespaceMetrics


def test_namespaces_beyond_the_limit_share_a_label():
    registry = CollectorRegistry()
    metrics = NamespaceMetrics(registry)
    usage = {f"team-{index}": 2 for index in range(MAX_NAMESPACE_LABELS + 50)}
    for namespace in (*usage, "team-0"):
        metrics.count_call(namespace, "OK")
    for label, expected in (("team-0", 2), ("_other", 50)):
        labels = {"namespace": label, "status": "OK"}
        assert registry.get_sample_value("covey_namespace_calls_total", labels) == expected
    [family] = metrics.collect_gauges({"streams": ("Streams.", usage)})
    values = {sample.labels["namespace"]: sample.value for sample in family.samples}
    assert (len(values), values["_other"]) == (MAX_NAMESPACE_LABELS + 1, 100)
