"""Runs NNI's TPE, with its defaults, on each problem. Prints the best loss of each seed."""

import json
import sys

from nni.algorithms.hpo.tpe_tuner import TpeTuner

from benchmarks.problems import PROBLEMS, Problem


def best_loss(problem: Problem, seed: int, trials: int) -> float:
    tuner = TpeTuner(optimize_mode="minimize", seed=seed)
    tuner.update_search_space(problem.space)
    losses = []
    for number in range(trials):
        parameters = tuner.generate_parameters(number)
        losses.append(problem.loss(parameters))
        tuner.receive_trial_result(number, parameters, losses[-1])
    return min(losses)


seeds, trials = map(int, sys.argv[1:])
print(json.dumps({name: [best_loss(p, seed, trials) for seed in range(seeds)] for name, p in PROBLEMS.items()}))
