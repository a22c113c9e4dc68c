"""Sign requests in the Standard Webhooks format."""

from datetime import UTC, datetime

from standardwebhooks.webhooks import Webhook

from tidewire_core.service import traces
from tidewire_core.service.settings import Settings, split_list


def signed_headers(settings: Settings, message_id: str, body: bytes) -> dict[str, str]:
    """One signature for each secret, so that a receiver can change over at its own pace."""
    now = datetime.now(UTC)
    signatures = (
        Webhook(secret).sign(message_id, now, body) for secret in split_list(settings.webhook_secret)
    )
    headers = {
        "content-type": "application/json",
        "accept-encoding": "identity",
        "user-agent": "tidewire",
        "webhook-id": message_id,
        "webhook-timestamp": str(int(now.timestamp())),
        "webhook-signature": " ".join(signatures),
    }
    if traceparent := traces.current():
        headers["traceparent"] = traceparent
    return headers
