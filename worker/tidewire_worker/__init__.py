"""The Celery worker: it reads Claude's streams and writes frames."""
