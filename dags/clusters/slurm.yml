# Slurm jobs, submitted on a login node. Where Airflow itself can run sbatch, leave connId out.
experimentName: on_slurm
airflow: {tags: [example]}
trialConcurrency: 2
maxTrialNumber: 6
searchSpace:
  rate: {_type: loguniform, _value: [0.001, 0.9]}
objective: {mode: minimize}
trialCommand: python3 train.py <% $parameters.rate %>
trainingService:
  platform: slurm
  connId: login_node
  time: 30m
  trialMemorySize: 256mb
