experimentName: spot
airflow: {tags: [example]}
trialCommand: python train.py <% $hydra.overrides %>
setupCommand: python -m pip install --quiet --disable-pip-version-check hydra-core
trialConcurrency: 2
maxTrialNumber: 8
searchSpace:
  optimizer.lr: {_type: loguniform, _value: [0.001, 0.1]}
  optimizer.clip: [null, 1.0]
  model.widths: [[64], [64, 64]]
  model.layer_norm: [true, false]
objective: {mode: minimize, pattern: 'epoch (?P<step>\d+): loss (\S+)'}
assessor: {name: ASHA, classArgs: {min_resource: 4}}
stopGracePeriod: 25s   # a cloud's notice is often 30 s
maxTrialLosses: 20
capacityTimeout: 6h
trainingService:
  platform: kubernetes
  connId: trial_cluster
  dockerImage: pytorch/pytorch:2.6.0-cuda12.4-cudnn9-runtime
  trialCpuNumber: 1
  trialMemorySize: 2gb
  storage: {storageType: pvc, claimName: nni-share}
