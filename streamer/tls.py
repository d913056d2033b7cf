"""Creates the TLS context of every outgoing connection."""

import ssl

from streamer.errors import InvalidSetting


def create_client_context(
    prefix: str, ca_path: str | None, cert_path: str | None = None, key_path: str | None = None
) -> ssl.SSLContext:
    """Raises InvalidSetting, naming `PREFIX_ca` or `PREFIX_cert`, if a PEM file is unreadable."""
    setting_name = f"{prefix}_ca"
    try:
        context = ssl.create_default_context(cafile=ca_path)
        setting_name = f"{prefix}_cert and its key"
        if cert_path:
            # Without `password`, OpenSSL would block on a prompt if the key is encrypted.
            context.load_cert_chain(cert_path, key_path, password="")
    except OSError as error:
        raise InvalidSetting(f"cannot read {setting_name} as unencrypted PEM: {error}") from None
    # Strict mode rejects a CA with no key usage extension, which `openssl req -x509` omits and
    # Kafka's own clients accept. The chain, validity period and host name are still verified.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return context
