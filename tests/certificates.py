"""A temporary certificate authority for tests."""

from types import SimpleNamespace

import trustme


def issue_certificates(directory, *client_names):
    """Return the path `ca`, and (certificate path, key path) as `server` and as each of `client_names`."""
    authority = trustme.CA()
    authority.cert_pem.write_to_path(directory / "ca.pem")
    files = SimpleNamespace(ca=directory / "ca.pem")
    for name in ("server", *client_names):
        certificate = authority.issue_cert("127.0.0.1", "localhost", common_name=name)
        certificate.cert_chain_pems[0].write_to_path(directory / f"{name}.pem")
        certificate.private_key_pem.write_to_path(directory / f"{name}.key")
        setattr(files, name, (directory / f"{name}.pem", directory / f"{name}.key"))
    return files
