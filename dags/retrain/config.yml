experimentName: retrain
trialFunction: train:fit
trialConcurrency: 2
maxTrialNumber: 20
searchSpace:
  learning_rate: {_type: loguniform, _value: [0.01, 0.5]}
  max_leaf_nodes: {_type: lograndint, _value: [4, 129]}
objective: {metric: auc, mode: maximize}
env:
  AWS_ACCESS_KEY_ID: <% $connections.lake.login %>
  AWS_SECRET_ACCESS_KEY: <% $connections.lake.password %>
  AWS_ENDPOINT_URL: <% $connections.lake.endpoint_url %>
  OMP_NUM_THREADS: 1
