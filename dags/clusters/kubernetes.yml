# Plain Pods. It needs no shared storage: Airflow reaches each Pod through the API server.
experimentName: on_kubernetes
airflow: {tags: [example]}
trialConcurrency: 2
maxTrialNumber: 6
searchSpace:
  rate: {_type: loguniform, _value: [0.001, 0.9]}
objective: {mode: minimize}
trialCommand: python train.py <% $parameters.rate %>
trainingService:
  platform: kubernetes
  connId: trial_cluster
  dockerImage: python:3.11-slim
  trialCpuNumber: 500m
  trialMemorySize: 256mb
