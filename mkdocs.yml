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
  - Jobs: [items.md, champion.md, recurring.md, pipelines.md, limits.md, long-trials.md, web.md, troubleshooting.md]
  - Platforms: [remote.md, slurm.md, kubernetes.md, openpai.md, gpus.md, storage.md]
  - In depth: [airflow.md, sweep-file.md, command-line.md, algorithms.md, reuse.md]
  - Reference: [reference/keys.md, reference/commands.md, reference/python.md]
  - The project: [changelog.md, compatibility.md, benchmarks.md, architecture.md, platforms.md, contributing.md]
