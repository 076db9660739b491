experimentName: plain_script
trialCommand: python train.py <% $argparse.flags.hyphens %>
searchSpace:
  learning_rate: {_type: loguniform, _value: [1e-4, 0.1]}
  layers: [[32], [64, 32]]
  standardize: [true, false]
objective: {file: log.csv, metric: val_accuracy, mode: maximize}
assessor: {name: ASHA, classArgs: {min_resource: 3}}
maxTrialNumber: 12
airflow: {tags: [example]}
