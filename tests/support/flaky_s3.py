"""A real S3 server that fails some requests."""

import logging
import threading
from contextlib import contextmanager

from moto.server import DomainDispatcherApplication, create_backend_app
from werkzeug.serving import make_server

S3_ENV = {"AWS_ACCESS_KEY_ID": "test", "AWS_SECRET_ACCESS_KEY": "test"}
S3_ENV |= {"AWS_DEFAULT_REGION": "us-east-1"}


@contextmanager
def serve_s3(get_error, host="127.0.0.1"):
    """Yield the endpoint. `get_error(environ)` returns a request's (status, code), or None."""
    logging.getLogger("werkzeug").setLevel(logging.WARNING)
    moto = DomainDispatcherApplication(create_backend_app)

    def handle_request(environ, start_response):
        if not (error := get_error(environ)):
            return moto(environ, start_response)
        start_response(f"{error[0]} Error", [("Content-Type", "application/xml")])
        return [f"<Error><Code>{error[1]}</Code></Error>".encode()]

    server = make_server(host, 0, handle_request, threaded=True)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    try:
        yield f"http://{host}:{server.port}"
    finally:
        server.shutdown()
