"""Files that release 0.2.0 wrote open whole, and give the answers that it gave."""

import json

import numpy as np
import pytest
from format2 import FOLDER, NAMES, answers

import xdiff


@pytest.mark.parametrize("name", NAMES)
def test_the_answers_are_those_of_the_release(name):
    found = answers(xdiff.open_results(FOLDER / f"{name}.nc"))
    for key, expected in json.loads((FOLDER / f"{name}.json").read_text()).items():
        np.testing.assert_allclose(found[key], expected, rtol=1e-5, atol=1e-12, err_msg=key)
