# The DAG in ../upstream.py adds the search space, and the input `data`.
experimentName: upstream
trialCommand: python train.py
trialConcurrency: 2
maxTrialNumber: 6
objective: {metric: accuracy, mode: maximize}
tuner: {name: Random}
