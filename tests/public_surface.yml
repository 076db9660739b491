# Taking a name out, or changing it, needs an upgrade step in CHANGELOG.md: see docs/compatibility.md.
python:
  InputError: [SweepError, ValueError]
  SweepError: [Exception]
  build_dag: [file, experiment_name = None, read_only_history = None, '**dag_arguments']
  build_dags: [folder, '**dag_arguments']
  load_champion: [name, root = None, version = None, item = None]
  load_items: [summary]
  load_output: [trial, name]
  load_study: [summary, stage = None]
  load_trials: [summary]
  sweep: [file, inputs = None, search_space = None, group_id = None, experiment_name = None, read_only_history = None, for_each
      = None, '**task_arguments']
  OpenPaiHook.__init__: [self, openpai_conn_id = 'openpai_default', host = None, username = None, token = None]
  OpenPaiHook.get_conn: [self]
  OpenPaiHook.test_connection: [self]
  OpenPaiHook.submit_job: [self, job]
  OpenPaiHook.list_jobs: [self, keyword = None]
  OpenPaiHook.get_job: [self, name]
  OpenPaiHook.get_warnings: [self, name]
  OpenPaiHook.stop_job: [self, name]
  OpenPaiHook.close: [self]
commands:
  init: [--metric, '--mode {maximize,minimize}', --set]
  validate: [--json]
  run: [--debug, --force, --json, --logical-date, --rerun-failed, --resume, --root, --run-id]
  trials: ['--format {table,json,csv,nni}', --item, --root, --run-id]
  logs: [--follow, --item, --root, --run-id, --stage, --trial]
  replay: [--best, --item, --root, --run-id, --set, --stage, --trial]
  report: [--item, --output, --root, --run-id]
  stop: [--finish, --item, --root, --run-id, --stage, --trial, --wait]
  update: [--add-trial, --item, --max-experiment-duration, --max-trial-number, --root, --run-id, --search-space, --stage,
    --trial-concurrency, --wait]
  import: [--item, --root, --run-id, --stage, --storage, --study, --wait]
  export: [--force, --item, --root, --run-id, --stage, --storage, --study]
  champion: [--item, --json, --pin, --restore, --retire, --root, --unpin, --version]
  history: [--exclude, --include, --item, --json, --root]
  compare: [--item, --json, --root, --run-id]
  handover: [--group, --to-dag, --to-file]
  doctor: [--clean, --root, --timeout]
  render: []
  protocol: ['--to {entrypoints,framework}', --user, --with-secrets]
  schema: []
blocks:
  Sweep: [advisor, airflow, assessor, capacityTimeout, champion, constraints, debug, env, experimentName, experimentType,
    experimentWorkingDirectory, failIf, forEach, inputs, keepOutputs, keepRuns, logLevel, maxExperimentDuration, maxFailedTrials,
    maxTrialDuration, maxTrialLogSize, maxTrialLosses, maxTrialNumber, maxTrialRetries, maxTrialsPerMinute, multiPhase, nniManagerIp,
    objective, orphanTimeout, python, queueTimeout, readOnlyHistory, reduce, repeats, requirements, resources, retryOn, searchSpace,
    searchSpaceFile, setupCommand, sharedPaths, sharedStorage, stages, startTimeout, stop, stopGracePeriod, stopOnFailure,
    toleratedItemFailures, trainingService, trialCodeDirectory, trialCommand, trialConcurrency, trialFunction, trialGpuMemory,
    trialGpuNumber, trialRetryDelay, trialReuse, tuner, tunerGpuIndices, useAnnotation, warmStart]
  AirflowBlock: [dagId, deferrable, pool, queue, schedule, tags, trialTasks]
  AmlBlock: [channel, computeTarget, debug, dockerImage, maxTrialNumberPerGpu, nniManagerIp, platform, resourceGroup, reuseMode,
    subscriptionId, trialCodeDirectory, trialCommand, trialGpuNumber, workspaceName]
  AssessorBlock: [classArgs, className, codeDirectory, name]
  ChampionBlock: [asset, candidates, confidence, modelStages, refresh, repeats]
  ClusterStorage: [azureAccount, azureShare, claimName, containerMountPoint, keyVaultKey, keyVaultName, localMountPoint, path,
    secretName, server, storageType]
  CompletionPolicy: [minFailedTaskCount, minSucceedTaskCount]
  DlcBlock: [accessKeyId, accessKeySecret, channel, containerStorageMountPoint, debug, ecsSpec, image, jobType, localStorageMountPoint,
    nasDataSourceId, nniManagerIp, ossDataSourceId, platform, podCount, region, reuseMode, trialCodeDirectory, trialCommand,
    trialGpuNumber, type, workspaceId]
  FrameworkControllerBlock: [channel, connId, debug, namespace, nniManagerIp, openpaiConfig, openpaiConfigFile, platform,
    podSecurity, podTemplate, podTemplateFile, queueName, reuseMode, serviceAccountName, storage, taskRoles, trialCodeDirectory,
    trialCommand, trialConcurrency, trialGpuNumber]
  FrameworkRole: [command, cpuNumber, dockerImage, frameworkAttemptCompletionPolicy, gpuNumber, memorySize, name, taskNumber]
  KubeflowBlock: [apiVersion, channel, connId, debug, master, namespace, nniManagerIp, operator, platform, podSecurity, podTemplate,
    podTemplateFile, ps, queueName, reuseMode, runtime, runtimeKind, serviceAccountName, storage, trialCodeDirectory, trialCommand,
    trialConcurrency, trialGpuNumber, worker]
  KubeflowRole: [codeDirectory, command, cpuNumber, dockerImage, gpuNumber, memorySize, replicas]
  KubernetesBlock: [channel, connId, debug, dockerImage, namespace, nniManagerIp, nodes, platform, podSecurity, podTemplate,
    podTemplateFile, queueName, reuseMode, serviceAccountName, storage, trialCodeDirectory, trialCommand, trialConcurrency,
    trialCpuNumber, trialGpuNumber, trialMemorySize]
  LocalBlock: [channel, debug, gpuIndices, maxTrialNumberPerGpu, nniManagerIp, platform, pythonPath, reuseMode, trialCodeDirectory,
    trialCommand, trialConcurrency, trialGpuNumber, useActiveGpu]
  Machine: [connId, gpuIndices, host, maxTrialNumberPerGpu, password, port, pythonPath, sshKeyFile, sshPassphrase, trialConcurrency,
    useActiveGpu, user, workDirectory]
  Objective: [file, metric, mode, pattern, scoreLastIntermediate, tensorboard]
  OpenpaiBlock: [channel, connId, containerStorageMountPoint, debug, dockerImage, host, localStorageMountPoint, nniManagerIp,
    openpaiConfig, openpaiConfigFile, platform, reuseMode, storageConfigName, token, trialCodeDirectory, trialCommand, trialConcurrency,
    trialCpuNumber, trialGpuNumber, trialMemorySize, username, virtualCluster]
  RemoteBlock: [channel, debug, machineList, nniManagerIp, platform, reuseMode, trialCodeDirectory, trialCommand, trialGpuNumber]
  SharedStorage: [containerName, exportedDirectory, localMountPoint, localMounted, nfsServer, remoteMountPoint, storageAccountKey,
    storageAccountName, storageType]
  SlurmBlock: [account, channel, connId, constraint, debug, gpuType, nniManagerIp, nodes, options, partition, platform, pollInterval,
    prologue, qos, reuseMode, time, trialCodeDirectory, trialCommand, trialConcurrency, trialCpuNumber, trialGpuNumber, trialMemorySize,
    workDirectory]
  StageBlock: [assessor, constraints, failIf, inputs, keepOutputs, maxExperimentDuration, maxFailedTrials, maxTrialDuration,
    maxTrialLogSize, maxTrialLosses, maxTrialNumber, maxTrialRetries, maxTrialsPerMinute, objective, reduce, repeats, retryOn,
    searchSpace, searchSpaceFile, stop, trialCommand, trialConcurrency, trialFunction, trialGpuMemory, trialGpuNumber, trialRetryDelay,
    trialReuse, tuner, warmStart]
  StopBlock: [patience, target, total]
  TunerBlock: [classArgs, className, codeDirectory, name]
algorithms:
  Auto: [optimize_mode, seed]
  TPE: [optimize_mode, seed, tpe_args]
  Random: [optimize_mode, seed]
  GridSearch: [optimize_mode, seed]
  Batch: [optimize_mode, seed]
  Anneal: [optimize_mode, seed]
  Evolution: [optimize_mode, population_size, seed]
  GP: [cold_start_num, optimize_mode, seed]
  Hyperband: [R, eta, exec_mode, optimize_mode, seed]
  BOHB: [eta, max_budget, min_budget, min_points_in_model, num_samples, optimize_mode, random_fraction, seed]
  PBT: [all_checkpoint_dir, factor, fraction, optimize_mode, population_size, resample_probability, seed]
  CMA-ES: [optimize_mode, population_size, seed, sigma0]
  Sobol: [optimize_mode, seed]
  NSGA-II: [optimize_mode, population_size, seed]
  SMAC: []
  Metis: []
  DNGO: []
  PPO: []
  RegularizedEvolutionTuner: []
  NetworkMorphism: []
  Medianstop: [optimize_mode, seed, start_step]
  Curvefitting: [epoch_num, gap, optimize_mode, seed, start_step, threshold]
  ASHA: [min_resource, optimize_mode, reduction_factor, seed]
spaces:
  types: [choice, constant, lognormal, lograndint, loguniform, normal, qlognormal, qloguniform, qnormal, qrandint, quniform,
    randint, uniform]
requests:
  stopTrial: [item, number, stage]
  addTrial: [item, like, parameters, stage]
  update: [item, maxExperimentDuration, maxTrialNumber, searchSpace, stage, trialConcurrency, unset]
  import: [item, stage, trials]
  finish: [item, stage]
  cancel: [item, stage]
results:
  summary: [best, champion, pareto, reason, run, stages, status, stoppedBy, trials, warnings]
  states: [CANCELED, EARLY_STOPPED, FAILED, RUNNING, SUCCEEDED, WAITING]
  stage: [best, status, stoppedBy, trials]
  best: [attempts, code, ended, environment, metrics, number, output, parameters, reason, stage, started, state, upstream,
    value]
  champion: [candidates, challenger, change, date, defender, heritage, metric, mode, output, pValue, parameters, promoted,
    promotion, reason, record, repeat, restoredFrom, runId, seed, spread, stored, upstream, value, version]
platforms:
  sdk: [ClusterBlock, ClusterService, EnvironmentService, Folder, InputError, LocalPath, Megabytes, MountPoints, NodeCommand,
    PositiveCount, Role, RunnerState, Seconds, Secret, ServiceBlock, ServiceContext, Share, SshHost, StartError, Status, Storage,
    StoredText, Text, Variables, ask_airflow]
  ClusterService: [cancel, list_workloads, submit, workload_status]
  EnvironmentService: [start, status, stop]
settings:
  nni: [defer_after, poll_interval, root]
