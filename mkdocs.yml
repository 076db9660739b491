site_name: nni-airflow
site_dir: build/site
use_directory_urls: false   # so that it also opens from the disk
strict: true
theme: {name: readthedocs, highlightjs: false}
hooks: [tools/manual/hooks.py]
exclude_docs: |
  /example-platform/
not_in_nav: |
  /source/
validation: {omitted_files: warn, anchors: warn, unrecognized_links: warn}
nav:
  - index.md
  - contents.md
  - installing.md
  - tutorial.md
  - Your code: [functions.md, optuna.md, plain-script.md, from-nni.md]
  - Jobs:
      [results.md, champion.md, items.md, web.md, troubleshooting.md, resuming.md, recurring.md, pipelines.md, limits.md,
       repeats.md, long-trials.md]
  - Platforms: [remote.md, slurm.md, kubernetes.md, openpai.md, gpus.md, several-nodes.md]
  - In depth:
      [sweep-file.md, trial-command.md, scores.md, files.md, secrets.md, algorithms.md, contest.md, airflow.md,
       command-line.md, storage.md, reuse.md]
  - Reference: [reference/keys.md, reference/commands.md, reference/python.md]
  - The project: [changelog.md, compatibility.md, benchmarks.md, architecture.md, platforms.md, contributing.md]
