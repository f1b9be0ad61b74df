"""URIs, logins, rights and TLS."""

import socket

import pytest

import statekeep
from plugins import test_servers as shared
from statekeep import BackendError, ConfigError, NotFoundError
from support.mysql import PASSWORD, USER, make_certificate
from support.secrets import everything_in

test_a_wrong_password_is_never_shown = shared.test_a_wrong_password_is_refused_and_never_shown
test_an_unreachable_server_is_named = shared.test_an_unreachable_server_is_named
test_to_dict_holds_no_password = shared.test_to_dict_reconnects_and_holds_no_password
test_create_false_finds_no_store = shared.test_create_false_finds_no_store


def works(uri, **options):
    with statekeep.open(uri, **options) as keep:
        keep.store["k"] = uri
        return keep.store["k"] == uri


def refusal(uri, error=BackendError, **options):
    with pytest.raises(error) as caught:
        works(uri, **options)
    assert PASSWORD not in everything_in(caught.value)
    assert not getattr(caught.value, "retryable", False)
    return str(caught.value)


def test_sqlalchemys_uris_work_as_they_are(server, uri):
    rest = uri.partition("://")[2]
    for scheme in ("mysql+pymysql", "mysql+aiomysql", "mysql+mysqldb", "mariadb+mariadbconnector"):
        assert works(f"{scheme}://{rest}&charset=utf8mb4&binary_prefix=true&connect_timeout=9")
    assert works(f"{uri.replace(f'127.0.0.1:{server.port}', '')}&unix_socket={server.socket}")


def test_a_password_may_have_any_character(server, uri):
    server.sql("CREATE USER odd IDENTIFIED BY 'p@ss/#é€'")
    server.sql("GRANT ALL ON agents.* TO odd")
    assert works(uri.replace(f"{USER}:{PASSWORD}", "odd:p%40ss%2F%23é€"))


def test_recreate_takes_the_password_from_the_environment(uri, monkeypatch):
    monkeypatch.setenv("STATEKEEP_MYSQL_PASSWORD", PASSWORD)
    with statekeep.open(uri) as keep, statekeep.Keep.recreate(keep.to_dict()) as again:
        keep.store["k"] = 1
        assert again.store["k"] == 1


@pytest.mark.parametrize(
    ("rest", "words"),
    [
        ("127.0.0.1:9", "Name a database"),
        ("127.0.0.1:99999/db", "port"),
        ("127.0.0.1:9,127.0.0.1:9/db", "one host"),
        ("127.0.0.1:9/db?prefix=a`b", "prefix"),
        ("127.0.0.1:9/db?ssl_mode=maybe", "ssl_mode"),
        ("127.0.0.1:9/db?ssl_ca=missing.pem", "ssl_ca"),
        ("127.0.0.1:9/db?sslca=ca.pem", "Did you mean 'ssl_ca'"),
    ],
)
def test_a_bad_uri_is_refused(rest, words):
    assert words in refusal(f"mysql://user:{PASSWORD}@{rest}", ConfigError)


def test_a_missing_database_is_named(server):
    assert "'absent'. Make it first" in refusal(f"{server.address}/absent")
    assert "no statekeep store" in refusal(f"{server.address}/absent", NotFoundError, create=False)


def test_missing_rights_are_named_and_the_listed_ones_suffice(server, uri):
    worker = server.new_user(uri, "SELECT, INSERT, UPDATE, DELETE")
    reader = server.new_user(uri, "SELECT")
    assert "CREATE command denied" in refusal(worker)
    assert "database 'mysql'. Check" in refusal(worker.replace("/agents?", "/mysql?"))
    assert works(server.new_user(uri, "SELECT, INSERT, UPDATE, DELETE, CREATE"))
    assert works(worker)
    assert "The user needs SELECT, INSERT" in refusal(reader)
    with statekeep.open(reader) as keep:
        assert keep.store["k"] == worker


def test_tls_checks_the_authority_and_the_name(server, uri, tmp_path):
    uri, ca = server.new_user(uri, "ALL", "REQUIRE SSL"), server.folder / "ca.pem"
    other_name, other_ca = uri.replace("127.0.0.1", "localhost"), make_certificate(tmp_path, "x")
    assert works(f"{uri}&ssl_ca={ca}")
    assert "Access denied" in refusal(uri, ssl_ca=ca, ssl_disabled=True)
    for options in (
        {"ssl": True},
        {"ssl_ca": other_ca},
        {"ssl_ca": other_ca, "ssl_mode": "required"},
    ):
        assert "Name the server's authority" in refusal(uri, **options)
    assert "mismatch" in refusal(other_name, ssl_ca=ca)
    for waiver in ("ssl_check_hostname=false", "ssl_verify_identity=false", "ssl_mode=VERIFY_CA"):
        assert works(f"{other_name}&{waiver}", ssl_ca=ca)
        assert "CERTIFICATE_VERIFY_FAILED" in refusal(f"{other_name}&{waiver}", ssl_ca=other_ca)
    for waiver in ("ssl-mode=REQUIRED", "ssl_verify_cert=false", "ssl_mode=preferred"):
        assert works(f"{other_name}&{waiver}")


def test_a_server_on_another_machine_must_prove_itself_by_default(server, uri, monkeypatch):
    plain = socket.create_connection
    monkeypatch.setattr(
        socket, "create_connection", lambda _, timeout: plain(("127.0.0.1", server.port), timeout)
    )
    remote = uri.replace("127.0.0.1", "db.test")
    assert "CERTIFICATE_VERIFY_FAILED" in refusal(remote)
    assert works(remote, ssl_mode="disabled")


def test_a_client_certificate_logs_in(server, uri):
    uri = f"{server.new_user(uri, 'ALL', 'REQUIRE X509')}&ssl_ca={server.folder}/ca.pem"
    certificate = make_certificate(server.folder, "client", "ca", password="dummy-key-password")
    files = {"ssl_cert": certificate, "ssl_key": certificate.with_suffix(".key")}
    assert "Access denied" in refusal(uri)
    assert "ssl_key" in refusal(uri, ConfigError, **files)
    with statekeep.open(uri, **files, ssl_key_password="dummy-key-password") as keep:
        assert "dummy-key-password" not in str(keep.to_dict())
