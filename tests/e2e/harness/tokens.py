"""An identity provider."""

import json
import time

import jwt
from cryptography.hazmat.primitives.asymmetric import ec


class Issuer:
    def __init__(self, directory):
        self._key = ec.generate_private_key(ec.SECP256R1())
        public = jwt.algorithms.ECAlgorithm.to_jwk(self._key.public_key(), as_dict=True)
        self.jwks = directory / "jwks.json"
        self.jwks.write_text(json.dumps({"keys": [{**public, "alg": "ES256"}]}))

    def bearer(self, **claims):
        """Headers that carry a token with these claims."""
        token = jwt.encode({"exp": int(time.time()) + 600, **claims}, self._key, "ES256")
        return {"authorization": f"Bearer {token}"}
