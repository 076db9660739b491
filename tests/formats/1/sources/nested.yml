experimentName: nested
trialCommand: python train.py
searchSpace:
  x:
    - {kind: sgd, lr: {_type: uniform, _value: [0, 1]}}
    - {_name: deep, inner: {k: {_type: nonsense}}}
    - wait
    - 7
tuner: {name: GridSearch, classArgs: {optimize_mode: maximize}}
