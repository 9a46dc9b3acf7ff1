"""What an operator looks at: a process's probes, its metrics and its log."""

import json
from contextlib import suppress

import aio_pika
import httpx
from prometheus_client.parser import text_string_to_metric_families

from tests.harness import run_async


def get(url, **parameters):
    return httpx.get(url, params=parameters, trust_env=False, timeout=30)


def answers(url):
    with suppress(httpx.TransportError):
        return get(url).is_success


def log_of(daemon):
    """Fails on a line that is not JSON."""
    return [json.loads(line) for line in daemon.log.read_text().splitlines(keepends=True) if line[-1] == "\n"]


def probes_of(home, daemon):
    pattern = f"targets/*-{daemon.process.pid}.json"
    daemon.wait_until(lambda: any(home.glob(pattern)))
    return f"http://{json.loads(next(home.glob(pattern)).read_text())[0]['targets'][0]}"


def scrape(probes):
    families = text_string_to_metric_families(get(f"{probes}/metrics").text)
    return [sample for family in families for sample in family.samples]


def figure(samples, name, **labels):
    """The one sample's value, or None."""
    found = [each.value for each in samples if each.name == name and labels.items() <= each.labels.items()]
    assert len(found) <= 1
    return found[0] if found else None


def publish(amqp_url, routing_key, *bodies, exchange="nightrounds.events", headers=None):
    async def send():
        async with await aio_pika.connect(amqp_url) as connection:
            target = await (await connection.channel()).get_exchange(exchange)
            for body in bodies:
                await target.publish(aio_pika.Message(body, headers=headers), routing_key)

    run_async(send())
