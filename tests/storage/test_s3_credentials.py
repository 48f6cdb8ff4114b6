"""Nothing here connects: the S3 client is replaced, and botocore's is never sent a request."""

import os

import pytest

from pathdist.errors import RefusedError
from pathdist_storage.sources import s3

KEYS = {"AWS_ACCESS_KEY_ID": "key", "AWS_SECRET_ACCESS_KEY": "secret"}
ROLE = {"AWS_WEB_IDENTITY_TOKEN_FILE": "token", "AWS_ROLE_ARN": "role"}
CONTAINER = {
    "AWS_CONTAINER_CREDENTIALS_FULL_URI": "http://127.0.0.1:1",
    "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE": "token",
}


@pytest.fixture
def environment(monkeypatch):
    monkeypatch.setattr(s3, "S3Store", lambda *_, **__: "obstore")
    monkeypatch.setattr("botocore.session.Session.create_client", lambda session, *_, **__: session)
    monkeypatch.setattr(os, "environ", {})
    yield os.environ
    s3.bucket.cache_clear()
    s3._lister.cache_clear()


@pytest.mark.parametrize(
    ("variables", "needed"),
    [
        ({"AWS_ACCESS_KEY_ID": "key"}, "AWS_SECRET_ACCESS_KEY"),
        ({"AWS_WEB_IDENTITY_TOKEN_FILE": "token"}, "AWS_ROLE_ARN"),
        (ROLE | {"AWS_ROLE_ARN": ""}, "AWS_ROLE_ARN"),
        ({"AWS_CONTAINER_CREDENTIALS_FULL_URI": "http://127.0.0.1:1"}, "AUTHORIZATION_TOKEN_FILE"),
        *(({"AWS_SKIP_SIGNATURE": no}, "AWS_ACCESS_KEY_ID") for no in ("false", "0", "No", "off")),
    ],
)
def test_part_of_the_credentials_is_refused_before_a_client_is_made(environment, variables, needed):
    environment.update(variables)
    for use in (lambda: s3.bucket("hospital"), s3._lister):
        with pytest.raises(RefusedError, match=f"S3 needs credentials.*{needed}"):
            use()


@pytest.mark.parametrize(
    "variables",
    [KEYS, ROLE, CONTAINER, {"AWS_SKIP_SIGNATURE": "True"}, {"AWS_METADATA_ENDPOINT": "http://127.0.0.1:1"}],
)
def test_the_metadata_service_is_a_source_only_if_it_is_named(environment, variables):
    environment.update(variables)
    assert s3.bucket("hospital") == "obstore"
    sources = [source.METHOD for source in s3._lister().get_component("credential_provider").providers]
    assert ("iam-role" in sources) == ("AWS_METADATA_ENDPOINT" in variables)


def test_a_listing_needs_leave_to_go_without_tls(environment):
    environment.update(KEYS, AWS_ENDPOINT="http://127.0.0.1:1")
    with pytest.raises(RefusedError, match="AWS_ALLOW_HTTP"):
        s3._lister()
