import argparse
import logging
import sys

from tkm.kube import Client, KubeError, parse_quantity
from tkm.runtime import LeadershipLost, Lease, Manager, OwnCertificate, WebhookServer, run_until_signalled

from .scheduler import Scheduler

NAME = "tekton-kueue"


def requests(text: str) -> dict[str, str]:
    amounts = dict(pair.strip().split("=") for pair in text.split(",") if pair)
    if any(parse_quantity(amount) < 0 for amount in amounts.values()):
        raise ValueError
    return amounts


async def main(flags: argparse.Namespace) -> None:
    certificate = OwnCertificate(service=NAME, secret=f"{NAME}-certificate", mutating=NAME)
    webhooks = WebhookServer(certificate=certificate, address=flags.webhook_address)
    async with Client.from_environment(field_manager=NAME) as client:
        manager = Manager(client, lease=Lease(NAME), probes=flags.probe_address, webhooks=webhooks)
        Scheduler(flags.queue, flags.default_requests).add_to(manager)
        await manager.run()


parser = argparse.ArgumentParser(NAME, description="Makes Tekton PipelineRuns wait for Kueue's quota.")
parser.add_argument("--queue", default="pipelines-queue", help="the LocalQueue of runs that name none")
parser.add_argument("--default-requests", type=requests, default="memory=1Gi", help="such as cpu=1,memory=1Gi")
parser.add_argument("--webhook-address", default=":9443")
parser.add_argument("--probe-address", default=":8081")
logging.basicConfig(level=logging.INFO)
try:
    run_until_signalled(main(parser.parse_args()))
except (KubeError, LeadershipLost) as error:
    sys.exit(f"{NAME}: {error}")
