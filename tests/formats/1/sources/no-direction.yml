experimentName: no-direction
trialCommand: python train.py
searchSpace: {x: [1, 2]}
tuner: {name: TPE}
objective: {metric: loss}
assessor: {name: Curvefitting, classArgs: {epoch_num: 9, threshold: 1.1}}
inputs: {store: 010, space: {_type: uniform, _value: [0, 1]}}
