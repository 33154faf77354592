"""Whom the client trusts when the server is on this machine."""

import certifi

from onward.client.connection import Connection


def test_certificates_named_in_the_environment_count_on_loopback(tmp_path, monkeypatch):
    ending = "-----END CERTIFICATE-----\n"
    (tmp_path / "ca.pem").write_text(certifi.contents().split(ending)[0] + ending)
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    options = Connection("https://127.0.0.1:8443", "token", timeout=1).options()
    assert options["verify"].cert_store_stats()["x509"] == 1
    assert options["trust_env"] is False
