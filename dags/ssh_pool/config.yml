experimentName: ssh_pool
airflow: {tags: [example]}
trialCommand: python3 train.py
trialConcurrency: 2
maxTrialNumber: 6
searchSpace:
  learning_rate: {_type: loguniform, _value: [1e-3, 0.5]}
objective: {mode: minimize}
trainingService:
  platform: remote
  machineList:
    - connId: trial_box
