# Each trial runs on the two nodes of a PyTorchJob, which meet on a ReadWriteMany claim.
experimentName: on_kubeflow
airflow: {tags: [example]}
trialConcurrency: 2
maxTrialNumber: 6
searchSpace:
  rate: {_type: loguniform, _value: [0.001, 0.9]}
objective: {mode: minimize}
trialCommand: python train.py <% $parameters.rate %>
trainingService:
  platform: kubeflow
  connId: trial_cluster
  operator: pytorch-operator
  storage: {storageType: pvc, claimName: nni-share}
  master: {dockerImage: python:3.11-slim, cpuNumber: 1, memorySize: 256mb}
  worker: {dockerImage: python:3.11-slim, cpuNumber: 1, memorySize: 256mb, replicas: 1}
