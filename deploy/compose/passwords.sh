#!/bin/sh
# Adds a random value to ./.env for each password that it lacks. Those that it has are never changed.
set -eu
umask 077
touch .env
chmod 600 .env
[ -z "$(tail -c 1 .env)" ] || echo >>.env
for name in ADMIN_TOKEN POSTGRES_PASSWORD OWNER_PASSWORD ANALYST_PASSWORD RABBITMQ_PASSWORD MAIL_PASSWORD GRAFANA_PASSWORD; do
    grep -q "^$name=" .env || echo "$name=$(od -An -N24 -tx1 /dev/urandom | tr -d ' \n')" >>.env
done
