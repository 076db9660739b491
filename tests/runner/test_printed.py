import io
import math

import pytest
from tqdm import tqdm

from nni_airflow.runner.jobs.log import Masker
from nni_airflow.runner.metrics.printed import LONGEST_LINE, PrintedMetrics
from nni_airflow.runner.metrics.reports import ReportError

ANY, DIGITS = r"loss=(\S+)", r"loss=([\d.]+)"


def heard(text, size=7, **patterns):
    printed, data = PrintedMetrics(patterns, Masker(["secret"]).mask_text), text.encode()
    for start in range(0, len(data), size):
        printed.feed(data[start : start + size])
    printed.close()
    return [metric for batch in iter(printed.take, []) for metric in batch]


def losses(pattern, text, size=7):
    return [metric["loss"] for metric in heard(text, size, loss=pattern)]


@pytest.mark.parametrize(
    ("pattern", "text", "expected"),
    [
        (ANY, "loss=0.5, acc=0.9\nThe last loss=2e-05.\n(loss=-3)", [0.5, 2e-05, -3]),
        (
            DIGITS,
            "loss=0.5, acc=0.9\nThe last loss=0.25.\nloss=3,acc=4\nloss=0.5,0.9\nloss=7epochs",
            [0.5, 0.25, 3, 0.5, 7],
        ),
        (ANY, "loss=0.5 best_loss=0.50", [0.5]),
        (r"\bloss=(\S+)", "train_loss=0.1 loss=0.5", [0.5]),
        (r"^\d+,(\d+),", "1,234,5", [234]),
        (r"loss-([\d.]+)\.pt", "saved loss-0.5.pt", [0.5]),
        (r"loss -([\d.]+)", "loss -0.5", [0.5]),
        (r"loss: ([\d.]+)%", "loss: 93.5%", [93.5]),
        (r"loss.*?(\d+\.\d+)", "the loss of epoch 3 follows\nloss of epoch 3: 0.5", [0.5]),
        (r"(\d+\.\d+)", "INFO epoch 3, inference on nanoGPT\n0.5", [0.5]),
        (r"loss=(.*)", "loss=0.5 \r\n", [0.5]),
        (r".+", "0.5", [0.5]),
        (r"loss *(\d\.\d+)", "loss2 is off\nloss 0.5", [0.5]),
        (DIGITS, "loss=0.5 limit=inf\nloss=info\nloss=nano", [0.5]),
        (DIGITS, "loss=0.2\nloss=nan\nloss=NaN, a=1\nloss=-nan", [0.2, "nan", "nan", "nan"]),
        (DIGITS, "loss=inf\nloss=-INF\nloss=+Infinity.", ["inf", "-inf", "inf"]),
        (ANY, "loss=nan, a=1\nloss=-inf]", ["nan", "-inf"]),
        (r"loss=([-\d.e]+)", "loss=-inf", ["-inf"]),
        *((form, "loss=0.2]\nloss=nan.0]\nloss=inf.0, a=1]", [0.2, "nan", "inf"]) for form in (DIGITS, ANY)),
        (DIGITS, f"loss={0.2:6.4f}\nloss={math.nan:6.4f}", [0.2, "nan"]),
        (r"loss: (\S+)", f"loss: {0.2:6.4f}\nloss: {-math.inf:6.4f}", [0.2, "-inf"]),
        (r"loss (\S+)", "loss 0.5\nepoch   3 of loss\nloss_scale   2\nloss   scale", [0.5]),
        (ANY, f"loss={12:5.2f}\nloss={9.5:5.2f}", [12, 9.5]),
        (r"epoch \d+ \| loss (\S+)", f"| epoch {1:3d} | loss {9.5:5.2f} | ppl {3:8.2f}", [9.5]),
        (r"epoch: \d+ loss:(\S+)", f"epoch: {1:3d} loss:{math.nan:6.4f}", ["nan"]),
        (r"loss: (\S+)", "loss:\N{NO-BREAK SPACE}0.5", [0.5]),
        (r"loss(\d+)", "loss5\nloss 3", [5]),
        (r"'loss': (\S+)", "{'loss': '0.5', 'epoch': '1'}\n{'loss': '-2e-05'}\n{'loss': 'nan'}", [0.5, -2e-05, "nan"]),
        (r'"loss": (\S+)', '{"loss": "0.5"}', [0.5]),
        (ANY, "loss=tensor(nan)", ["tensor(nan)"]),
        (r"loss= *(\d\.\d{4})", "loss=   nan", ["nan"]),
        (r"loss=(\d\.\d+e-\d+)", "loss=nan", ["nan"]),
        (r"loss.*?([\d.]+)", "loss=nan acc=0.9", ["nan"]),
        (r"train [\d.]+ val ([\d.]+)", "train nan val inf\ntrain nan val 0.5", ["inf", 0.5]),
        (ANY, "loss=9\rloss=8\b\b\b\b\b\bloss=7\x1b[1Gloss=6\x1b[Aloss=5", [9, 8, 7, 6, 5]),
        (ANY, "\x1b[?25lloss=\x1b[1;32m0.5\x1b[0m\x1b[K", [0.5]),
        (
            r"loss: ([\d.]+)",
            "\r\x1b[1m1/2\x1b[0m \x1b[32m━━\x1b[0m 0s - loss: 0.7\b\b\b\r\x1b[1m2/2\x1b[0m - loss: 0.6\n",
            [0.7, 0.6],
        ),
    ],
)
def test_the_number_is_read(pattern, text, expected):
    assert losses(pattern, text) == expected


@pytest.mark.parametrize(
    ("pattern", "line", "fault"),
    [
        (ANY, "train_loss=1.0 loss=0.6", "two different matches"),
        (DIGITS, "train_loss=1.0 loss=nan", "two different matches"),
        *((DIGITS, f"loss={n}", "only a part") for n in ("2e-05", "1.5E+3", "5.e-3", "1,234", "1,234.5", "0,93")),
        (r"loss=(\d+)", "loss=0.5", "only a part"),
        (r"loss=(\d\.\d\d)", "loss=0.123", "only a part"),
        (r"loss=([\d.e]+)", "loss=2e-05", "only a part"),
        (r"epoch \d+, loss=([\d.]+)", "epoch 1, loss=0,93", "only a part"),
        (r"loss=-?([\d.]+)", "loss=-0.5", "only a part"),
        (r"([\d.]+) loss", "-0.5 loss", "only a part"),
        (r"(\d+) loss", "0.5 loss", "only a part"),
        (r"([\d.]+) loss", "2e-05 loss", "only a part"),
        (r"loss.*([\d.]+)", "loss=0.25", "only a part"),
        (r"step (?P<step>\d+).* loss=(\S+)", "step 1,000 loss=1", "only a part"),
        (DIGITS, "loss=-0.5", "does not match the number"),
        (r"loss=(\d+\.\d+)", "epoch 2 loss=2e-05", "does not match the number"),
        (r"f1 loss=(0\.\d+)", "f1 loss=1.0", "does not match the number"),
        (r"loss=([\d.]+) acc", "loss=1e-05 acc=1", "does not match the number"),
        (r"loss:(\S+)", "test loss: 0.5", "the space before the number"),
    ],
)
def test_a_doubtful_line_is_shown(pattern, line, fault):
    with pytest.raises(ReportError, match=fault) as error:
        losses(pattern, f"{line} secret\n")
    assert f'"{line} ***"' in str(error.value)


def test_several_patterns_share_a_line():
    patterns = {"loss": r"epoch (?P<step>\d+): loss=([\d.]+)", "acc": r"acc=([\d.]+)"}
    assert heard("epoch 1: loss=0.5, acc=0.9\nepoch 2: loss=nan, acc=0.1", **patterns) == [
        {"loss": 0.5, "step": 1, "acc": 0.9},
        {"loss": "nan", "step": 2, "acc": 0.1},
    ]


def test_a_line_that_follows_a_progress_bar_is_a_line_of_its_own():
    screen = io.StringIO()
    with tqdm(total=2, file=screen, postfix={"loss": 0.7}, leave=False) as bar:
        print("loss=0.6", file=screen)
        bar.set_postfix(loss=0.5)
        print("loss=0.4", file=screen)
    assert losses(ANY, screen.getvalue()) == [0.7, 0.6, 0.5, 0.4]


def test_a_long_line_is_read_whole():
    assert losses(ANY, f"{'.' * (2**16 - 9)} loss=0.125 {'.' * 2**17}", 2**16) == [0.125]
    with pytest.raises(ReportError, match="two different") as error:
        losses(ANY, f"loss=1 {'secret' * 2**15} loss=2", 2**16)
    assert "*** loss=2" in str(error.value)
    assert len(str(error.value)) < 600


def test_an_endless_line_is_not_kept_and_may_hold_no_match():
    flood = "." * 3 * LONGEST_LINE
    assert losses(ANY, f"{flood}\nloss=1", 2**16) == [1]
    with pytest.raises(ReportError, match="on a line of its own"):
        losses(ANY, f"{flood} loss=1\n", 2**16)


@pytest.mark.parametrize(
    ("pattern", "lines", "fault"),
    [
        (r"r2=([0-9.]+)", "r2=0.9\nr2=-3.2", "does not match the number"),
        (r"(?:loss|cost)=([0-9.]+)", "cost=0.9\ncost=-3.2", "does not match the number"),
        (r"^([0-9.]+)$", "0.5\n2e-05", "does not match the number"),
        (r"acc=(\S+)", "val_acc=0.6\ntrain_acc=1.0", "another name"),
        (r"rmse:(\S+)", "valid-rmse:0.6\ntrain-rmse:0.1", "another name"),
    ],
)
def test_an_earlier_line_or_another_name_is_never_the_result(pattern, lines, fault):
    printed = PrintedMetrics({"default": pattern}, str)
    printed.feed(f"{lines}\n".encode())
    assert len(printed.take()) == 1
    with pytest.raises(ReportError, match=fault):
        printed.take()
