"""A Celery prefork worker with Anthropic's SDK: a process for each generation in flight."""

import os

import anthropic
from celery import Celery

app = Celery(broker=os.environ["PEER_REDIS"])


@app.task(name="generate")
def generate(request):
    claude = anthropic.Anthropic(base_url=os.environ["PEER_UPSTREAM"], api_key="simulated")
    with claude.messages.stream(extra_body={"simulate": request.pop("simulate")}, **request) as stream:
        stream.until_done()
