import pytest

from tests.auth.vault import Vault


@pytest.fixture(params=[pytest.param("java", marks=pytest.mark.jvm), pytest.param("go", marks=pytest.mark.compat)])
def language(request):
    return request.param


@pytest.fixture
def vault(tmp_path_factory):
    return Vault(tmp_path_factory.mktemp("vault"))
