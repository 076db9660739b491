experimentName: killed
trialCommand: python train.py
searchSpace: {x: [1, slow]}
tuner: {name: GridSearch, classArgs: {optimize_mode: maximize}}
maxTrialDuration: 2s
