"""An OAuth token endpoint. Its tokens are unsigned, which is what Kafka's own test validator takes."""

import json
import threading
import time
from base64 import b64decode, urlsafe_b64encode
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qsl, unquote_plus


@contextmanager
def token_server(client_id, secret, life):
    """Its `forms` are those of the requests that were given a token."""
    with HTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.login, server.life, server.forms = [client_id, secret], life, []
        server.url = f"http://127.0.0.1:{server.server_port}/token"
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield server
        server.shutdown()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        server = self.server
        form = dict(parse_qsl(self.rfile.read(int(self.headers["content-length"])).decode()))
        login = b64decode(self.headers["authorization"].removeprefix("Basic ")).decode().split(":")
        status, answer = 401, {"error": "invalid_client"}
        if list(map(unquote_plus, login)) == server.login:
            server.forms.append(form)
            claims = {"sub": server.login[0], "iat": time.time() - 1, "exp": time.time() + server.life}
            parts = [urlsafe_b64encode(json.dumps(part).encode()).rstrip(b"=") for part in ({"alg": "none"}, claims)]
            status, answer = 200, {"access_token": b".".join([*parts, b""]).decode(), "expires_in": server.life}
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(answer).encode())

    def log_message(self, *_):
        pass
