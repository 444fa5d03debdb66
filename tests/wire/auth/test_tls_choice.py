"""Where a cluster and a client get their certificates from."""

import base64
from pathlib import Path

import pytest
from support.certificates import key_lines, ray_variables, setting, variables

from graphspan import errors
from graphspan.wire.address import Address
from graphspan.wire.auth import tls_choice
from graphspan.wire.auth.tls_choice import tls_for_client, tls_for_cluster

MASTER = Address("head", 7470)


@pytest.fixture(autouse=True)
def export(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setattr(tls_choice, "_started", {})
    return lambda names: [monkeypatch.setenv(*entry) for entry in names.items()]


def start(given, stays=False):
    tls_choice.remember([MASTER], tls_for_cluster(given), given, stays)


def cert_of(tls):
    return tls and tls.cert


def test_a_setting_comes_before_our_variables_and_those_before_rays(authority, export):
    first, second, third = (authority.issue() for _ in range(3))
    assert tls_for_cluster(None) is tls_for_client(MASTER) is None
    export(ray_variables(third) | {"RAY_USE_TLS": "0"})
    assert tls_for_cluster(None) is None
    for names, tls in ((ray_variables(third), third), (variables(second), second)):
        export(names)
        assert tls_for_cluster(None)[:3] == tls_for_cluster(True)[:3] == tls[:3]
        assert tls_for_client(MASTER)[:3] == tls[:3]
    assert tls_for_cluster(setting(first))[:3] == first[:3]
    assert tls_for_cluster(False) is None


def test_a_node_takes_rays_variables_from_itself(authority, export):
    callers, nodes = authority.issue(), authority.issue()
    export(ray_variables(callers))
    from_ray, given = tls_for_cluster(None), tls_for_cluster(setting(callers))
    export(ray_variables(nodes))
    assert tls_choice.tls_on_node(from_ray).cert == nodes.cert
    assert tls_choice.tls_on_node(given).cert == callers.cert


@pytest.mark.parametrize("is_plain", [False, True])
def test_a_clusters_setting_is_found_by_its_users_other_processes(authority, export, is_plain):
    tls, rays, own = (authority.issue() for _ in range(3))
    expected = None if is_plain else tls.cert
    export(ray_variables(rays))
    start(False if is_plain else setting(tls))
    export(variables(own))
    assert cert_of(tls_for_client(MASTER)) == expected
    tls_choice._started.clear()
    assert tls_for_client(MASTER).cert == own.cert
    export(dict.fromkeys(variables(own), ""))
    assert cert_of(tls_for_client(MASTER)) == expected
    assert tls_for_client(MASTER._replace(port=1)).cert == rays.cert
    tls_choice.forget([MASTER])
    assert tls_for_client(MASTER).cert == rays.cert


def test_the_variables_of_up_are_remembered_until_a_plain_cluster_has_the_port(authority, export):
    export(ray_variables(tls := authority.issue()))
    start(None, stays=True)
    tls_choice._started.clear()
    export({"RAY_USE_TLS": ""})
    assert tls_for_client(MASTER).cert == tls.cert
    start(None)
    assert tls_for_client(MASTER) is None


def test_half_a_choice_is_an_error_and_not_plain_text(authority, export):
    with pytest.raises(errors.UnauthenticatedError, match="nothing names the certificate"):
        tls_for_cluster(True)
    start(setting(authority.issue()))
    tls_choice._started.clear()
    [path] = Path.home().glob(".graphspan/tls/*")
    path.write_text("{")
    with pytest.raises(errors.UnauthenticatedError, match=f"cannot read {path}"):
        tls_for_client(MASTER)
    export({"RAY_USE_TLS": "True"})
    with pytest.raises(errors.UnauthenticatedError, match="RAY_TLS_CA_CERT must be set"):
        tls_for_cluster(None)
    export({"GRAPHSPAN_TLS_CA": authority.path})
    with pytest.raises(errors.UnauthenticatedError, match="CERT and GRAPHSPAN_TLS_KEY must be set"):
        tls_for_client(MASTER)


@pytest.mark.parametrize("spell", [bytes, bytes.decode, lambda pem: base64.b64encode(pem).decode()])
def test_a_key_in_place_of_its_path_is_refused_and_not_repeated(authority, export, spell):
    tls = authority.issue()
    key = spell(Path(tls.key).read_bytes())
    with pytest.raises((TypeError, ValueError), match="path of a PEM file") as given:
        tls_choice.checked_tls(setting(tls) | {"key": key})
    export(variables(tls) | {"GRAPHSPAN_TLS_KEY": str(key)})
    with pytest.raises(errors.UnauthenticatedError, match="path of a PEM file") as exported:
        tls_for_client(MASTER)
    for part in (*key_lines(tls), str(key)[40:80]):
        assert part not in str(given.value) + str(exported.value)


def test_flags_override_a_files_setting_one_by_one():
    files = {"cert": "a", "key": "b", "ca": "c"}
    assert tls_choice.overridden(files, None, None, "k", None) == files | {"key": "k"}
    assert tls_choice.overridden(files, True, None, None, None) == files
    assert tls_choice.overridden(files, False, None, None, None) is False
    assert tls_choice.overridden(None, None, None, None, None) is None
    assert tls_choice.overridden(False, True, None, None, None) is True
    with pytest.raises(ValueError, match="contradicts --tls-ca"):
        tls_choice.overridden(None, False, None, None, "c")
