"""`turnout tokens`, and which tokens a broker takes."""

import base64
import hashlib
import hmac
import json
import time
from pathlib import Path

import jwt
import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

from tests.support.seeded import seeded
from turnout.auth.tokens import Tokens
from turnout.cli import main
from turnout.config.security import SecuritySettings
from turnout.errors import BadSettings, Unauthenticated

KEY = b"k" * 32
IN_LINE = f"data:;base64,{base64.b64encode(KEY).decode()}"


def tokens(line, status=0, **options):
    result = CliRunner().invoke(main, ["tokens", *line.split()], catch_exceptions=False, **options)
    assert result.exit_code == status, result.output
    return result.output.strip()


def role_in(token, **settings):
    return Tokens(SecuritySettings(**settings or {"token_secret_key": IN_LINE})).identify(token.encode()).role


def by_hand(header, claims, key):
    signed = b".".join(base64.urlsafe_b64encode(json.dumps(part).encode()).rstrip(b"=") for part in (header, claims))
    return (
        f"{signed.decode()}.{base64.urlsafe_b64encode(hmac.digest(key, signed, hashlib.sha256)).decode().rstrip('=')}"
    )


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_a_secret_key_signs_shows_and_validates():
    tokens("create-secret-key --output key")
    assert Path("key").stat().st_mode & 0o777 == 0o600
    token = tokens("create --secret-key file:key --subject ann --expiry-time 1h --headers kid=one")
    assert role_in(token, token_secret_key="file:key") == "ann"

    header, claims = map(json.loads, tokens("show --stdin", input=token).split("---"))
    assert (header["alg"], header["kid"]) == ("HS256", "one")
    assert claims["exp"] == pytest.approx(time.time() + 3600, abs=600)
    assert json.loads(tokens("validate -sk key", env={"TOKEN": token})) == claims

    assert "File exists" in tokens("create-secret-key --output key", 1)
    other = {"OTHER": tokens("create-secret-key --base64")}
    assert "not signed" in tokens("validate -sk env:OTHER -i", 1, input=token, env=other)
    assert "expired" in tokens("validate -sk key -i", 1, input=tokens("create -sk key -s ann -e 0"))
    assert IN_LINE not in tokens(f"create --secret-key {IN_LINE} --subject ann", 2)


@pytest.mark.parametrize("algorithm", ["RS256", "ES256", "ES512"])
def test_a_broker_needs_only_the_public_half_of_a_pair(algorithm):
    tokens(f"create-key-pair -a {algorithm} --output-private-key private --output-public-key public")
    settings = {"token_public_key": "public", "token_public_algorithm": algorithm}
    assert role_in(tokens("create --private-key private --subject ann"), **settings) == "ann"
    # Whoever knows the public half could sign with it as a secret, if the token were free to choose.
    with pytest.raises(Unauthenticated):
        role_in(by_hand({"alg": "HS256"}, {"sub": "root"}, Path("public").read_bytes()), **settings)
    with pytest.raises(BadSettings, match="not the public half"):
        role_in("", token_public_key="private")


@pytest.mark.parametrize(
    ("token", "cause"),
    [
        (jwt.encode({"sub": "root"}, None, "none"), "not signed"),
        (jwt.encode({"sub": "root"}, b"x" * 32), "not signed"),
        (jwt.encode({"sub": "root", "nbf": 2**40}, KEY), "not valid yet"),
        (jwt.encode({"role": "root"}, KEY), "names no role"),
        (jwt.encode({"sub": ""}, KEY), "names no role"),
        (by_hand({"alg": "HS256"}, {"sub": "root", "exp": "soon"}, KEY), "malformed"),
        (by_hand({"alg": "HS256"}, {"sub": "root", "exp": float("inf")}, KEY), "malformed"),
        (by_hand({"alg": ["HS256"]}, {"sub": "root"}, KEY), "not signed|malformed"),
        ("", "malformed"),
    ],
    ids=range(9),
)
def test_an_unfit_token_is_refused_with_its_cause(token, cause):
    with pytest.raises(Unauthenticated, match=cause):
        role_in(token)


def test_the_role_the_audience_and_the_leeway_can_be_set():
    settings = {"token_secret_key": IN_LINE, "token_role_claim": "groups", "token_skew_s": 3600}
    settings |= {"token_audience_claim": "aud", "token_audience": "east"}
    claims = {"groups": ["billing", "staff"], "exp": int(time.time()) - 5}
    assert role_in(jwt.encode(claims | {"aud": ["west", "east"]}, KEY), **settings) == "billing"
    for audience in ({}, {"aud": "north-east"}):
        with pytest.raises(Unauthenticated, match="audience"):
            role_in(jwt.encode(claims | audience, KEY), **settings)


@seeded
@given(st.integers(0, 200), st.binary(min_size=1, max_size=4))
def test_no_damaged_token_gives_another_role_or_another_error(at, noise):
    token = jwt.encode({"sub": "ann"}, KEY).encode()
    try:
        caller = Tokens(SecuritySettings(token_secret_key=IN_LINE)).identify(token[:at] + noise + token[at + 1 :])
    except Unauthenticated:
        return
    assert caller.role == "ann"
