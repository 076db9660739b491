"""An ordinary Hydra script. On SIGTERM it finishes its epoch, so that no work is done twice."""

import itertools
import signal
import sys
import threading
from pathlib import Path

import hydra
import torch
from omegaconf import DictConfig
from torch import nn


def build(config: DictConfig) -> nn.Module:
    layers = []
    for inputs, width in itertools.pairwise([8, *config.widths]):
        layers += [nn.Linear(inputs, width), nn.LayerNorm(width) if config.layer_norm else nn.Identity(), nn.Tanh()]
    return nn.Sequential(*layers, nn.Linear(config.widths[-1], 1))


@hydra.main(config_path=".", config_name="defaults", version_base=None)
def main(config: DictConfig) -> None:
    must_leave = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: must_leave.set())
    print(config)
    torch.manual_seed(0)
    torch.set_num_threads(1)
    x = torch.randn(20_000, 8)
    y = (x[:, :4] * x[:, 4:]).sin().sum(1, keepdim=True)
    model = build(config.model)
    optimizer = torch.optim.Adam(model.parameters(), config.optimizer.lr)

    checkpoint, done = Path(config.checkpoint), 0
    if checkpoint.exists():
        done, weights, moments = torch.load(checkpoint)
        model.load_state_dict(weights)
        optimizer.load_state_dict(moments)
    for epoch in range(done + 1, config.epochs + 1):
        for batch in torch.randperm(18_000).split(32):
            optimizer.zero_grad()
            nn.functional.mse_loss(model(x[batch]), y[batch]).backward()
            if config.optimizer.clip is not None:
                nn.utils.clip_grad_norm_(model.parameters(), config.optimizer.clip)
            optimizer.step()
        torch.save((epoch, model.state_dict(), optimizer.state_dict()), checkpoint.with_suffix(".new"))
        checkpoint.with_suffix(".new").replace(checkpoint)
        print(f"epoch {epoch}: loss {nn.functional.mse_loss(model(x[18_000:]), y[18_000:]).item():.5f}")
        if must_leave.is_set():
            sys.exit(143)


if __name__ == "__main__":
    main()
