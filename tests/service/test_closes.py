"""Reasons and errors as people meet them, each with its own meaning and fix."""

import pytest

from livelab import service

TRACE = "Request trace id: 0123456789abcdef, [ORIGINAL ERROR] generic::failed_precondition: "


@pytest.mark.parametrize(
    ("said", "advice"),
    [
        (f"{TRACE}User location is not supported for the A", "supported region"),
        ("RESOURCE_EXHAUSTED: Your prepayment credits are depleted.", "Add credits"),
        ("Permission 'aiplatform.endpoints.predict' denied on resource", "restrictions"),
        ("Your API key was reported as leaked. Please use another API key.", "new key"),
        ("InvalidProxyStatus: proxy rejected connection: HTTP 403", "proxy"),
        ("InvalidStatus: server rejected WebSocket connection: HTTP 403", "restrictions"),
        ("[SSL: CERTIFICATE_VERIFY_FAILED] certificate verify failed", "SSL_CERT_FILE"),
        ("explicitVadSignal parameter is only supported in Vertex AI", "explicit_vad_signal=None"),
    ],
)
def test_a_refusal_has_its_own_fix_and_is_not_taken_for_quota(said, advice):
    assert advice in service.explain(said).fix
    assert not service.out_of_quota(said)


@pytest.mark.parametrize(
    "said",
    [
        "You exceeded your current quota, please check your plan",
        "RESOURCE_EXHAUSTED: Maximum concurrent sessions exceeded",
        "Quota exceeded for quota metric 'Requests' per minute",
        "InvalidStatus: server rejected WebSocket connection: HTTP 429",
    ],
)
def test_every_form_of_quota(said):
    assert service.out_of_quota(said)


def test_advice_on_credentials_fits_the_platform():
    said = "Request had invalid authentication credentials."
    assert "GOOGLE_API_KEY" in service.explain(said, "gemini-api").fix
    assert "gcloud auth" in service.explain(said, "vertex").fix


@pytest.mark.parametrize(
    "said", ["", "KeyError: 'thinking'", "KeyError: 'quota'", "[Errno 13] Permission denied: 'a'"]
)
def test_an_error_of_the_users_own_is_not_blamed_on_the_service(said):
    assert service.explain(said).meaning == ""
