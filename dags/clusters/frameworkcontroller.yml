# Tunes the parameters of an OpenPAI job, on a cluster that has no OpenPAI.
experimentName: on_frameworkcontroller
airflow: {tags: [example]}
trialConcurrency: 2
maxTrialNumber: 6
searchSpace:
  rate: {_type: loguniform, _value: [0.001, 0.9]}
objective: {mode: minimize}
trainingService:
  platform: frameworkcontroller
  connId: trial_cluster
  openpaiConfigFile: job.yaml
