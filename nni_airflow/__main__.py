import sys

from nni_airflow.cli.main import main

sys.exit(main())
