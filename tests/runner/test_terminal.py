import pytest

from nni_airflow.runner.terminal import as_shown


@pytest.mark.parametrize(
    ("output", "shown"),
    [
        ("\x1b[1;31merror\x1b[0m\x1b(B\r\n", "error\n"),
        ("\r 10%|#  |\r100%|###|\nsaved", "100%|###|\nsaved"),
        ("1/2 loss: 9\b\b\b\b\b\b\b\b\b\b\b\r2/2 loss: 1\n", "2/2 loss: 1\n"),
        ("\repoch 0\n\rstep 1\x1b[A\n\rstep 2\x1b[A\repoch 1\n", "epoch 1\nstep 2"),
        ("\x1b[?25la 1\nb 1\r\x1b[2K\x1b[1A\x1b[2Ka 2\nb 2\x1b[?25h", "a 2\nb 2"),
        ("\x1b]8;;https://example.org\x1b\\link\x1b]8;;\x1b\\ é\t1\r", "link é\t1"),
        ("\x1b[99Atop\x1b", "top"),
    ],
)
def test_a_log_reads_as_on_a_terminal(output, shown):
    assert as_shown(output) == shown
