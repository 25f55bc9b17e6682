"""`bind_first_signature`."""

import numpy as np

from covey_service.runtime.jit import kernel
from covey_service.runtime.monomorphic import bind_first_signature


@kernel
def get_element(values, index):
    return values[index]


def test_bound_kernel_shares_the_dispatcher_specialization():
    get_element_directly = bind_first_signature(get_element)
    values = np.array([3.0, 5.0])
    assert [get_element_directly(values, 0), get_element_directly(values, 1)] == [3.0, 5.0]
    assert get_element(values, 1) == 5.0
    assert len(get_element.signatures) == 1
