"""Compare two markets array by array."""

import numpy as np


def assert_same(found, expected):
    assert (found.kind, found.clock, found.symbols) == (expected.kind, expected.clock, expected.symbols)
    for name in ("times", "days", "starts", "present", "suspect"):
        np.testing.assert_array_equal(getattr(found, name), getattr(expected, name), err_msg=name)
    assert list(found.fields) == list(expected.fields)
    assert (found.features, found.categories) == (expected.features, expected.categories)
    np.testing.assert_equal(dict(found.extras), dict(expected.extras))
    np.testing.assert_array_equal(found.eligible, expected.eligible)
    for name, values in expected.fields.items():
        np.testing.assert_array_equal(found.fields[name], values, err_msg=name, strict=True)
