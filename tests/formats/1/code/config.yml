experimentName: pipeline
objective: {mode: maximize}
stages:
  first:
    trialCommand: python first.py
    searchSpace: {x: [1, 2, 3]}
    maxTrialRetries: 1
    reduce: 2
  second:
    trialCommand: python second.py
    inputs: {base: <% $stages.first.value %>}
    searchSpace: {y: {_type: uniform, _value: [0, 1]}}
    tuner: {name: TPE}
    maxTrialNumber: 2
