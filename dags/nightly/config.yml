experimentName: nightly
airflow:
  schedule: 0 3 * * *
  tags: [example]

# train.py knows nothing of NNI: it takes flags, and prints its score after each epoch.
trialCommand: python train.py --alpha <% $parameters.alpha %> --loss <% $parameters.loss %>
objective: {pattern: 'accuracy=(\S+)', mode: maximize}

trialReuse: imports   # scikit-learn takes longer to import than this model to train
trialConcurrency: 2
maxTrialNumber: 8
maxExperimentDuration: 30m
maxTrialDuration: 5m
searchSpace:
  alpha: {_type: loguniform, _value: [1e-6, 10]}
  loss: {_type: choice, _value: [hinge, log_loss]}
assessor: {name: Medianstop, classArgs: {start_step: 5}}

# Being scheduled, each run starts warm. The champion's settings are trained again each night,
# and change only if a challenger beats them by more than noise.
champion: {repeats: 3, candidates: 1}
keepRuns: 7
