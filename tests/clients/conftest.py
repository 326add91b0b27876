import pytest

from tests.support.credentials import SampleCredentials


@pytest.fixture(params=[pytest.param("java", marks=pytest.mark.jvm), pytest.param("go", marks=pytest.mark.compat)])
def language(request):
    return request.param


@pytest.fixture
def vault(tmp_path_factory):
    return SampleCredentials(tmp_path_factory.mktemp("vault"))
