# Merge these into Prometheus' configuration. The rules and the dashboard expect the job to be "covey".
rule_files:
  - alerts.yml
scrape_configs:
  - job_name: covey
    scrape_interval: 15s
    dns_sd_configs:
      - names: [covey-monitoring.covey.svc.cluster.local] # the first label is the Service, the second its namespace
        type: A
        port: 9464
