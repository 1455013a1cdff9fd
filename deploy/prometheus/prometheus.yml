# The names are those of docker-compose.yml. Elsewhere, give your own.
global:
  scrape_interval: 10s
  evaluation_interval: 10s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: melwire
    dns_sd_configs:
      - {names: [worker], type: A, port: 8800, refresh_interval: 10s}
  - job_name: haproxy
    params:
      no-maint: [""]  # leaves out the slots that have no worker
    static_configs:
      - targets: ["balancer:8404"]
