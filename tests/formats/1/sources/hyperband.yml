experimentName: hyperband
trialCommand: python train.py
searchSpace: {x: {_type: quniform, _value: [0.1, 0.3, 0.1]}}
tuner: {name: Hyperband, classArgs: {optimize_mode: maximize, R: 3, seed: 1}}
maxTrialNumber: 4
