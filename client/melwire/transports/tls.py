"""The certificates that a client trusts: `ca_file`, or else the system's trust store."""

import os
import re
import ssl
from contextlib import suppress
from functools import cache
from pathlib import Path

PEM_CERTIFICATE = re.compile(rb"-----BEGIN CERTIFICATE-----.+?-----END CERTIFICATE-----", re.DOTALL)
HASHED_CERTIFICATE_GLOB = "????????.[0-9]*"  # OpenSSL reads only these names from a certificate directory


def get_tls_context(ca_file: Path | None) -> ssl.SSLContext:
    return _create_tls_context(ca_file, ssl.get_default_verify_paths())


@cache
def _create_tls_context(ca_file: Path | None, _cache_key: ssl.DefaultVerifyPaths) -> ssl.SSLContext:
    return ssl.create_default_context(cafile=ca_file)


def read_grpc_root_certificates(ca_file: Path | None) -> bytes | None:
    """The same trust store as PEM, since grpcio uses only its bundled roots by default. None selects that default."""
    if ca_file:
        return ca_file.read_bytes()
    if os.environ.get("GRPC_DEFAULT_SSL_ROOTS_FILE_PATH"):
        return None
    return _read_system_certificates(ssl.get_default_verify_paths()) or None


@cache
def _read_system_certificates(verify_paths: ssl.DefaultVerifyPaths) -> bytes:
    """`verify_paths` reflects SSL_CERT_FILE and SSL_CERT_DIR. The latter may list several directories."""
    directories = os.environ.get(verify_paths.openssl_capath_env, verify_paths.openssl_capath).split(os.pathsep)
    paths = [Path(verify_paths.cafile)] if verify_paths.cafile else []
    paths += [path for directory in directories if directory for path in Path(directory).glob(HASHED_CERTIFICATE_GLOB)]
    # The context adds the Windows certificate store. It omits directories, and certificates that are not a CA's.
    der_certificates = get_tls_context(None).get_ca_certs(binary_form=True)
    certificates = [ssl.DER_cert_to_PEM_cert(der).strip().encode() for der in der_certificates]
    for path in paths:
        with suppress(OSError):  # a dangling link, which OpenSSL skips too
            certificates += PEM_CERTIFICATE.findall(path.read_bytes())
    return b"".join(certificate + b"\n" for certificate in dict.fromkeys(certificates))
