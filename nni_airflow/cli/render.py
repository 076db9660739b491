"""Print what would be submitted to each platform, with secrets masked. Nothing is contacted."""

import argparse
import sys
from pathlib import Path

from nni_airflow.cli.common import print_notes, print_yaml
from nni_airflow.config.loading import load_sweep
from nni_airflow.config.masking import masked
from nni_airflow.config.pipeline import pipeline_of
from nni_airflow.config.source import Source
from nni_airflow.config.sweep import Sweep
from nni_airflow.engine.planning.support import check_supported
from nni_airflow.platforms.base import Code, ServiceContext, make_services
from nni_airflow.transport.storage import Folder

_EXAMPLE_ID = "00000000"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="the sweep file")


def execute(options: argparse.Namespace) -> int:
    file = load_sweep(options.file, complete=False)
    print_notes(file)
    check_supported(file)
    sweep, code = Sweep.model_validate(masked(file.sweep)), Code("code/HASH.zip", [])
    stages = list(pipeline_of(sweep).values())
    rest = code, Folder(Path()), Source(str(file.path)), stages
    contexts = (ServiceContext(sweep, block, _EXAMPLE_ID, *rest) for block in sweep.services)
    for name, service in make_services(contexts).items():
        print(f"One environment on {name}:", file=sys.stderr)
        for manifest in service.manifests(f"example-{_EXAMPLE_ID}"):
            print_yaml(manifest)
    return 0
