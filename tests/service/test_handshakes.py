"""Refusals that come before any frame, as real ADK meets them on a loopback server."""

from functools import partial

import scripted_server
import trustme
from calls import TYPED, only

from livelab.study import sweep


def test_http_429_is_retried_as_quota(make_lab, monkeypatch):
    statuses = [429, 429]

    def refuse(connection, request):
        return connection.respond(statuses.pop(), "") if statuses else None

    serve = partial(scripted_server.serve, process_request=refuse)
    monkeypatch.setattr(scripted_server, "serve", serve)
    monkeypatch.setattr(sweep, "QUOTA_BACKOFF_S", (0.01, 0.02))
    with scripted_server.scripted_server():
        recording = make_lab().compare(TYPED, {"only": None})["only"]
    assert (statuses, recording.error) == ([], None)


def test_an_untrusted_certificate_is_named(make_lab, monkeypatch):
    trustme.CA().cert_pem.write_to_path("other.pem")
    with scripted_server.scripted_server(), monkeypatch.context() as patch:
        patch.setenv("SSL_CERT_FILE", "other.pem")
        recording = make_lab().run(TYPED)
    assert "SSL_CERT_FILE" in only(recording, "setup-rejected", beside=["lab-behind"]).fix
