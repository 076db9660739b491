"""Check an OpenPAI job, and print its roles' entrypoints or a Framework object."""

import argparse
import re
import sys
from pathlib import Path

from nni_airflow.cli.common import print_json, print_yaml
from nni_airflow.config.openpai_job import parse_job, read_job_document
from nni_airflow.errors import InputError
from nni_airflow.platforms.kubernetes.pai_variables import DEFAULT_USER
from nni_airflow.platforms.kubernetes.standalone import Conversion


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="JOB", type=Path, help="a job in OpenPAI's protocol, version 2")
    parser.add_argument("--to", type=str.lower, choices=["entrypoints", "framework"], required=True)
    parser.add_argument("--user", default=DEFAULT_USER, help="the job's owner, for its name and PAI_USER_NAME")
    parser.add_argument("--with-secrets", action="store_true", help="also print the Framework's Secret, unmasked")


def execute(options: argparse.Namespace) -> int:
    job = parse_job(read_job_document(options.file))
    for role in job.task_roles:
        for tag in re.findall(r"<% (?!\$secrets\.)\S+ %>", job.entrypoint(role)):
            print(f"Note: taskRoles.{role}: {tag} has no value, so it stays as it is, as on OpenPAI.", file=sys.stderr)
    if options.to == "entrypoints":
        print_json({role: job.entrypoint(role) for role in job.task_roles})
        return 0
    try:
        conversion = Conversion(job, options.user)
    except InputError as error:
        raise InputError(f"{options.file}: {error}") from None
    for key in job.extras.model_extra or ():
        print(f"Note: extras.{key} needs OpenPAI, and is left out.", file=sys.stderr)
    if conversion.secret and options.with_secrets:
        print_yaml(conversion.secret)
    elif conversion.secret:
        print("Note: its Pods need a Secret. Add --with-secrets to print that too.", file=sys.stderr)
    print_yaml(conversion.framework)
    return 0
