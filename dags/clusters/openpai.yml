# The same job on OpenPAI, whose storage `share` must be mounted on Airflow's workers and triggerer.
experimentName: on_openpai
airflow: {tags: [example]}
trialConcurrency: 2
maxTrialNumber: 6
searchSpace:
  rate: {_type: loguniform, _value: [0.001, 0.9]}
objective: {mode: minimize}
trainingService:
  platform: openpai
  connId: openpai_default
  openpaiConfigFile: job.yaml
  storageConfigName: share
  localStorageMountPoint: /mnt/openpai
  containerStorageMountPoint: /mnt/share
