"""TRANSITIONAL."""

from tidewire_worker.upstreams.router import Router

Upstream = Router
