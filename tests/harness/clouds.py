"""Made-up cloud credentials, with which no library looks for real ones."""

import json
import uuid
from functools import cache

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa


@cache
def _private_key():
    key = rsa.generate_private_key(public_exponent=65537, key_size=2048)
    pem, pkcs8 = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    return key.private_bytes(pem, pkcs8, serialization.NoEncryption()).decode()


def made_up_credentials(folder, token_url):
    """The environment's variables for them."""
    account = {
        "type": "service_account",
        "project_id": "harbour",
        "client_email": "tidewire@example.com",
        "private_key": _private_key(),
        "token_uri": token_url,
    }
    path = folder / f"{uuid.uuid4().hex}.json"
    path.write_text(json.dumps(account))
    return {
        "GOOGLE_APPLICATION_CREDENTIALS": str(path),
        "NO_GCE_CHECK": "true",
        "AWS_ACCESS_KEY_ID": "MADEUPACCESSKEY",
        "AWS_SECRET_ACCESS_KEY": "made-up-signing-secret",
        "AWS_SESSION_TOKEN": "made-up-session-token",
        "AWS_CONFIG_FILE": str(folder / "none"),
        "AWS_SHARED_CREDENTIALS_FILE": str(folder / "none"),
        "AWS_EC2_METADATA_DISABLED": "true",
    }
