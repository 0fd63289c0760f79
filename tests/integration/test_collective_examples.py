"""The examples of collectives."""

import numpy as np
from harness import BUILD, ROOT

EXAMPLES = ROOT / "examples" / "collectives"


def test_three_replicas_have_the_losses_of_one_worker(ctl):
    def losses(workers):
        return np.array(ctl.shell(f"'{EXAMPLES}/data_parallel.sh' {workers}").split(), float)

    alone, together = losses("w0"), losses("w0 w1 w2")
    assert len(alone) == 20
    assert alone[-1] < alone[0] / 4
    np.testing.assert_allclose(together, alone, rtol=1e-5)
    assert len(set(ctl.batch(f"fetch w{rank}:weight1" for rank in range(3)))) == 1


def test_two_c_programs_form_a_group(ctl):
    program = BUILD / "tests" / "unit" / "client" / "all_reduce"
    assert ctl.shell(f"'{program}' 0 & '{program}' 1; wait $!").split() == ["42", "42"]
