experimentName: quickstart
trialCommand: python train.py
trialConcurrency: 2
maxTrialNumber: 16
searchSpace:
  C: {_type: loguniform, _value: [0.1, 100]}
  gamma: {_type: loguniform, _value: [1e-5, 1e-2]}
tuner:
  name: TPE
  classArgs: {optimize_mode: maximize}
trainingService:
  platform: local
