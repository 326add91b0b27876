import pytest


@pytest.fixture(params=["embedded", pytest.param("bookkeeper", marks=pytest.mark.jvm)])
def stores(request):
    """Settings for each kind of metadata store and storage."""
    return {} if request.param == "embedded" else request.getfixturevalue("bookkeeper_settings")
