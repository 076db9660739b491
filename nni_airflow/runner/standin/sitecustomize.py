"""Python imports this as it starts, in every process of a trial. It must cost next to nothing where it has no work."""

import os
import sys


def _run_the_hidden_sitecustomize() -> None:
    own, folder = sys.modules.pop(__name__), os.path.dirname(__file__)
    places = [position for position, entry in enumerate(sys.path) if entry == folder]
    sys.path[:] = [entry for entry in sys.path if entry != folder]
    try:
        __import__(__name__)
    except ImportError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, own)
        for position in places:
            sys.path.insert(position, folder)


if __name__ == "sitecustomize":
    if "NNI_AIRFLOW_RANKS" in os.environ:
        __import__("_nni_rank_output").redirect()
    if "NNI_AIRFLOW_LINKS" in os.environ and hasattr(sys, "addaudithook"):
        sys.addaudithook(__import__("_nni_linked_files").guard)
    _run_the_hidden_sitecustomize()
    if "NNI_AIRFLOW_SOFTWARE" in os.environ:
        __import__("_nni_software").write_down()
