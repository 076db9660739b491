experimentName: versions
objective: {metric: accuracy, mode: maximize}
champion: {candidates: 1, repeats: 2}
stages:
  train:
    trialCommand: python train.py <% $parameters.x %>
    searchSpace: {x: [3]}
    objective: {metric: accuracy, mode: maximize, pattern: 'accuracy=(\S+)'}
    reduce: 1
  evaluate:
    trialCommand: python evaluate.py <% $stages.train.output %>
    objective: {metric: accuracy, mode: maximize, pattern: 'accuracy=(\S+)'}
