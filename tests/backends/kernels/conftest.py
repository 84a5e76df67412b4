import pytest

from tests.support.kernels import attached, forms_to_test


@pytest.fixture(params=forms_to_test(), ids=lambda form: form.name)
def kernels(request):
    return attached(request.param)
