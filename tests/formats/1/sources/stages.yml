experimentName: stages
trialCommand: python train.py
searchSpace: {x: [1, 2]}
stages:
  first: {tuner: {name: TPE}, assessor: {name: Medianstop}, reduce: 1}
  second:
    objective: [{metric: default}]
    inputs: {cut: <% $stages.first.metrics.treshold %>}
