experimentName: pipeline
airflow: {tags: [example]}
trialConcurrency: 2
objective: {mode: maximize}
stages:
  features:
    trialCommand: python features.py
    searchSpace:
      components: {_type: choice, _value: [4, 16, 32]}
    reduce: 2
  train:
    trialCommand: python train.py <% $stages.features.output %>
    searchSpace:
      C: {_type: loguniform, _value: [0.1, 100]}
    maxTrialNumber: 4
    reduce: 1
  test:
    trialCommand: python test.py <% $stages.features.output %> <% $stages.train.output %>
