# Research tables from a warehouse that holds a copy of the EHR. The SQL runs on BigQuery and on PostgreSQL.
# Nightrounds writes the profile itself, from the extract's `dbt` connection.
name: research
profile: nightrounds
models:
  research:
    +materialized: table
flags:
  send_anonymous_usage_stats: false
