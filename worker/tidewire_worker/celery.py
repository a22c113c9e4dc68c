"""The Celery app for Celery's own tools: `celery -A tidewire_worker inspect active`, or `flower`."""

from tidewire_core.control.dispatch import make_app
from tidewire_core.service.settings import load_settings

app = make_app(load_settings())
