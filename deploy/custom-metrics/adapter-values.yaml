# Values for prometheus-adapter's Helm chart. The series need Kubernetes' `namespace` and `pod` labels.
rules:
  custom:
    - seriesQuery: covey_call_cpu_seconds_total{namespace!="",pod!=""}
      resources:
        overrides:
          namespace: {resource: namespace}
          pod: {resource: pod}
      name: {matches: ^(.*)_seconds_total$, as: "${1}"}
      metricsQuery: sum by (<<.GroupBy>>) (rate(<<.Series>>{<<.LabelMatchers>>}[2m]))
