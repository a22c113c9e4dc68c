import json

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa


@pytest.fixture(scope="session")
def cloud_env(tmp_path_factory):
    """Make the variables for made-up cloud credentials, with which no library looks for real ones."""
    folder = tmp_path_factory.mktemp("clouds")
    key = rsa.generate_private_key(public_exponent=65537, key_size=2048).private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )

    def make(token_url):
        account = {
            "type": "service_account",
            "project_id": "harbour",
            "client_email": "tidewire@example.com",
            "private_key": key.decode(),
            "token_uri": token_url,
        }
        path = folder / f"{len(list(folder.iterdir()))}.json"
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

    return make
