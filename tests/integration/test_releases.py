"""What hipship builds by default in each SDK is in a format that the SDK's release loads."""

from unittest import mock

import pytest

from hipship.sdk.probe import can_compress
from hipship.sdk.provider import SdkRequest


@pytest.mark.parametrize(
    ("name", "release", "compresses"),
    [
        ("5.7", "5.7", False),
        ("6.4", "6.4", True),
        ("6.4", "6.1", False),
        ("7.2", "7.2", True),
        ("7.2", "7.0", False),
    ],
)
def test_wheels_are_compressed_only_in_a_format_that_the_release_loads(
    users_cache, name, release, compresses
):
    sdk = SdkRequest.of(None, name).install(users_cache)
    # Debian pairs no compiler with an older runtime than this, so the SDK pretends to be one.
    with mock.patch.object(type(sdk), "rocm", release):
        assert can_compress(sdk, "gfx90a") == compresses
